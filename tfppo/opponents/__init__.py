"""Training against opponents: the seats of a game, and the pool of past versions."""
