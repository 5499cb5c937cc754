"""Using a policy without training it: acting on a batch, scoring it and watching it."""
