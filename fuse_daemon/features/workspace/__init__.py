"""A loop's workspace: its sandbox, and the tools that work in it."""
