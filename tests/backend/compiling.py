"""Counts what XLA compiles in a process that has a cache to itself."""

from tfppo.backend import compile_cache


def compilations():
    compile_cache.keep()
    return len(list(compile_cache._current.shared.glob("*.pb")))
