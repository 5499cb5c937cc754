"""Environments written in TensorFlow ops or in JAX."""

from tfppo.backend import startup

startup.import_tensorflow()
