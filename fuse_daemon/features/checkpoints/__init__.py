"""Snapshots of the workspace around each request, and their undo."""
