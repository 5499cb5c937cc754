"""The Keras policy: preprocessors, encoders, recurrent cores and heads."""
