"""Shortens text without breaking a word."""

# Chinese, Japanese and minified JSON have no spaces to go back to.
_LONGEST_WORD = 200


def cut_at_word(text: str, limit: int) -> str:
    """Cuts the text to at most `limit` bytes of UTF-8."""
    data = text.encode(errors="replace")
    kept = data[:limit].decode(errors="ignore")
    if len(data) > limit:
        for end in range(len(kept), max(len(kept) - _LONGEST_WORD, 0), -1):
            if text[end].isspace():
                return kept[:end].rstrip()
    return kept
