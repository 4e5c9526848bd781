"""What joins a loop, one folder each. No feature imports another."""
