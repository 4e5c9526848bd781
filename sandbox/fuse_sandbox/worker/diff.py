"""The diff that an approval shows."""

_CONTEXT = 3
MAX_DIFF_BYTES = 100_000
# Matching takes quadratic time or worse, so a longer stretch is shown as replaced whole.
_MAX_MATCHED_LINES = 2000


def unified(name: bytes, before: bytes, after: bytes, limit: int = MAX_DIFF_BYTES) -> bytes:
    if before == after:
        return b""
    header = b"--- a/%s\n+++ b/%s\n" % (name, name)
    if b"\0" in before:
        return header + b"[A binary file of %d bytes is replaced.]\n" % len(before)
    old, new = before.splitlines(True), after.splitlines(True)
    same = _alike(old, new)
    same_end = _alike(old[same:][::-1], new[same:][::-1])
    skipped, dropped = max(0, same - _CONTEXT), max(0, same_end - _CONTEXT)
    old, new = old[skipped : len(old) - dropped], new[skipped : len(new) - dropped]
    body = bytearray()
    for hunk in _hunks(old, new):
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = hunk[0], hunk[-1]
        spans = _span(skipped, old_start, old_end), _span(skipped, new_start, new_end)
        body += b"@@ -%s +%s @@\n" % spans
        for kind, i, i_end, j, j_end in hunk:
            changed = [(b"-", old[i:i_end]), (b"+", new[j:j_end])]
            for sign, lines in [(b" ", old[i:i_end])] if kind == "equal" else changed:
                body += b"".join(sign + line.rstrip(b"\r\n") + b"\n" for line in lines[:limit])
    if len(body) > limit:
        body[limit:] = b"\n[The diff is cut here.]\n"
    return header + body


def _alike(old: list[bytes], new: list[bytes]) -> int:
    """Counts the lines that both texts start with."""
    shorter = min(len(old), len(new))
    return next((index for index in range(shorter) if old[index] != new[index]), shorter)


def _hunks(old: list[bytes], new: list[bytes]) -> list[list[tuple[str, int, int, int, int]]]:
    if max(len(old), len(new)) > _MAX_MATCHED_LINES:
        return [[("replace", 0, len(old), 0, len(new))]]
    from difflib import SequenceMatcher

    return [list(hunk) for hunk in SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT)]


def _span(offset: int, start: int, end: int) -> bytes:
    first = offset + start + (end > start)
    return b"%d" % first if end - start == 1 else b"%d,%d" % (first, end - start)
