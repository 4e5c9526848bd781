"""The credential broker: ends TLS for chosen hosts, judges each request, and adds the token."""
