"""The schema's larger blocks, one a file."""
