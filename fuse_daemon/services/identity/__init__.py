"""Delegation tokens: short-lived proof to one MCP server that fuse acts for one principal."""
