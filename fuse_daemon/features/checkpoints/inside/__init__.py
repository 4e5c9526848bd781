"""The part that runs in a sandbox, since the workspace is hostile. Standard library only."""
