"""What surrounds the updates: the launch, callbacks, signals and the run directory."""
