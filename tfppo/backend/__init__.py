"""TensorFlow itself: starting it, tracing, XLA and LiteRT. Private APIs are used only here."""
