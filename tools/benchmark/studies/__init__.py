"""One question each. A study takes a `Bench` and yields rows, each with its table's title."""
