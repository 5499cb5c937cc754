from tfppo.callbacks.base import *  # noqa: F403
