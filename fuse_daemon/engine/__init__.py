"""Runs loops: the agent, the gate, hosting, and the interfaces of a tool and an extension."""
