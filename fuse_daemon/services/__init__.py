"""What the daemon keeps open for all loops: models, the store, the audit log and identity."""
