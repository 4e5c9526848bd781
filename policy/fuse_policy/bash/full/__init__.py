"""Reads all of bash, for `trust_sandbox`.

The sandbox bounds what a command can do, so this proves nothing harmless. It looks in every
construct for what must stop: a rule, a push, a secret, a wipe or discarded history.
"""
