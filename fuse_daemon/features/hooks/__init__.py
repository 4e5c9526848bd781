"""Hooks: the user's commands that run around a tool call, on a prompt, at start and at stop."""
