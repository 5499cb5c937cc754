from tfppo.parts import *  # noqa: F403
