"""Named subagents, from `.claude/agents`."""
