"""Tells the user when a loop that nobody is watching needs an answer."""
