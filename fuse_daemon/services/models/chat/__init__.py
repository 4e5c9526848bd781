"""The chat-completions format, which all three routes speak. No I/O happens here."""
