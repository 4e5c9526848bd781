"""The agent loop. It knows models, tools and events; no auth, MCP, transport or telemetry."""
