"""The ways in: the Unix socket, stdio and the network."""
