"""The update: row weights, the microbatched step, and the workers that share it."""
