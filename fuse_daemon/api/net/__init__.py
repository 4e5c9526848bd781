"""Loops over Connect, gRPC and gRPC-Web. Only `extensions` and `network` are cheap to import."""
