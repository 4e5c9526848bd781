"""Which repositories the user trusts, and which hooks and MCP servers they have approved."""
