"""Loops, their events and their leases, in SQLite or PostgreSQL behind one interface."""
