"""Instruction files: AGENTS.md, CLAUDE.md and rules, with their imports."""
