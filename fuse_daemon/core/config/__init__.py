"""The config: its schema, its layers, and edits to the user's file."""
