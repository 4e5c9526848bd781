"""Starts the daemon and talks to it."""
