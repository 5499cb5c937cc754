"""The update: loss terms, row weights, the microbatched gradient and the optimiser."""
