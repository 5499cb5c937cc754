"""Vectorizers that step the copies of an environment in this process or in workers."""
