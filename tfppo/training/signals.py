from tfppo.signals import *  # noqa: F403
