"""The codec for OpenAI's Responses API. No I/O happens here."""
