"""Environments written in TensorFlow ops."""
