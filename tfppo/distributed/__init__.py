"""Several workers: who they are, how they exchange sums, and what they must agree on."""
