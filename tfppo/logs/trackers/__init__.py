"""Experiment trackers. Each runs in a process of its own, where it cannot hold up training."""
