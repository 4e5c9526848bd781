"""What `fuse init` finds, and what it saves."""
