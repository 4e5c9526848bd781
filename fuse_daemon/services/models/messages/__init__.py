"""The codec for Anthropic's Messages API. No I/O happens here."""
