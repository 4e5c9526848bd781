"""Identity: the bearer tokens of remote callers, and delegation tokens for MCP servers."""
