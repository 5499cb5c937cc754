"""The `TrainState` record, and the files that hold it."""
