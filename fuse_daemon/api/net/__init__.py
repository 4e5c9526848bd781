"""Serves loops over Connect, gRPC and gRPC-Web. `network` imports the rest when needed."""
