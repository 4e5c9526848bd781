"""Metrics, traces and logs, derived from the event stream. None of them carries a payload."""
