"""`fuse review`: what a conversation did, from its records and not from the model's account."""
