"""MCP servers to try fuse with."""
