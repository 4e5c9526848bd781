"""Hosts loops: their lifecycle, leases and observers. It knows no config, auth or transport."""
