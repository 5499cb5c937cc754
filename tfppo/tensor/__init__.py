"""Environments written in TensorFlow ops."""

from tfppo.backend import startup

startup.import_tensorflow()
