"""Environments to learn from and to copy."""
