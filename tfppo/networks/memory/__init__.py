"""Recurrent memory: the built-in cells, and running any cell over a sequence."""
