"""Finds the models and registries that `fuse init` offers, and saves the choice."""
