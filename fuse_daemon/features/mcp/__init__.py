"""fuse as an MCP client and server. Loops get MCP tools through `attach` alone."""
