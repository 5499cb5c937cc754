"""Adapters from Gymnasium, PettingZoo and other suites to the arrays of a `TimeStep`."""
