"""From raw observations to the tensors that a network reads."""
