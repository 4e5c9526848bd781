"""The ways that a request reaches a model."""
