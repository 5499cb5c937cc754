"""Runs jobs in other processes, for grids, searches and local workers."""
