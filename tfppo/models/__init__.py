"""The Keras networks: preparation, encoders, memory, experts and the policy that joins them."""
