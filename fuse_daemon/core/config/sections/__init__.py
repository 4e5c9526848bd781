"""The config's sections, one in each file."""
