"""A policy as a SavedModel."""
