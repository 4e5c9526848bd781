"""Makes text from models, tools and pages safe to print."""

_BIDIRECTIONAL = (0x061C, 0x200E, 0x200F, *range(0x202A, 0x202F), *range(0x2066, 0x206A))
_SHOWN = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0))}
_SHOWN |= {code: f"\\u{code:04x}" for code in (*_BIDIRECTIONAL, 0x2028, 0x2029, 0x200B, 0xFEFF)}
del _SHOWN[ord("\n")], _SHOWN[ord("\t")]


def printable(text: str) -> str:
    """Spells out escape sequences and bidirectional controls, which could forge the screen."""
    return text.translate(_SHOWN).encode(errors="backslashreplace").decode()


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", " ")


def duration(seconds: float) -> str:
    hours, minutes = divmod(int(seconds) // 60, 60)
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {int(seconds) % 60:02}s" if minutes else f"{int(seconds)}s"


def dollars(cost: float) -> str:
    return f"${cost:.2f}" if cost >= 0.1 else f"${cost:.4f}"
