"""The codec for the chat-completions API, which most servers speak. No I/O happens here."""
