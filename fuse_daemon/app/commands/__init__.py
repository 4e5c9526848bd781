"""Commands that need config, keys or the store. The client hands these over to this package."""
