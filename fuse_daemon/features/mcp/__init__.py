"""The MCP client: connects to the configured servers, and offers their tools to a loop."""
