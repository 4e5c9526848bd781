"""The daemon: everything that needs trust."""

# Keeps the documented `python -m fuse_daemon.mcp.demo.rentals` working.
__path__.append(f"{__path__[0]}/app/aliases")
