"""The hash-chained, signed record of every decision."""
