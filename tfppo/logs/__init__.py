"""A run's counters, and the log files that report them."""
