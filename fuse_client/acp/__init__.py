"""`fuse acp`: the Agent Client Protocol, for editors. Conversations live in the daemon."""
