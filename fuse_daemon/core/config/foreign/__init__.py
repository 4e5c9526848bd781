"""Settings in Claude Code's formats: permission rules, hooks and MCP servers."""
