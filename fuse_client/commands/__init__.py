"""The commands that the client runs itself, one file each."""
