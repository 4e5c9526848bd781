"""Characters that look like others, or like nothing, and how to tell a reader of them."""

_MAX_COMPARED = 400
_MAX_NAMED = 4
_PLAIN = {
    "'": "\u2018\u2019\u201a\u201b\u2032\u02bc\u00b4",
    '"': "\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb",
    "-": "\u2010\u2011\u2012\u2013\u2014\u2015\u2212",
    " ": "\u00a0\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B))),
}
PUNCTUATION = {ord(other): plain for plain, others in _PLAIN.items() for other in others}
# Cyrillic, then Greek.
_LETTERS = str.maketrans(
    "\u0430\u0435\u043e\u0440\u0441\u0443\u0445\u0456\u0455\u0458"
    "\u0410\u0412\u0415\u041a\u041c\u041d\u041e\u0420\u0421\u0422\u0425"
    "\u03bf\u0391\u0392\u0395\u0397\u0399\u039a\u039c\u039d\u039f\u03a1\u03a4\u03a7",
    "aeopcyxisjABEKMHOPCTXoABEHIKMNOPTX",
)


def fold(text: str) -> str:
    """Texts that look alike fold to the same."""
    if _is_plain(text):
        return text
    import unicodedata

    text = unicodedata.normalize("NFKD", text.translate(PUNCTUATION)).translate(_LETTERS)
    unseen = (each for each in set(text) if unicodedata.category(each) in ("Cc", "Cf", "Mn"))
    return text.translate(dict.fromkeys(map(ord, unseen)))


def differences(line: str, meant: str, name: str) -> list[str]:
    """Where a line differs from what was `meant` in more than printable ASCII."""
    meant = meant.strip(" \t")[:_MAX_COMPARED]
    if _is_plain(line + meant):
        return []
    if meant in line:
        # As in the indentation, or at the line's end.
        unseen = (each for each in dict.fromkeys(line) if not each.isprintable() and each != "\t")
        return [f"{_spelled(each)}, which {name} lacks" for each in unseen if each not in meant]
    from difflib import SequenceMatcher
    from unicodedata import is_normalized, normalize

    line = _part_like(line, meant)
    found = []
    for kind, i, i_end, j, j_end in SequenceMatcher(None, line, meant, False).get_opcodes():
        there, sent = line[i:i_end], meant[j:j_end]
        if kind == "equal" or _is_plain(there + sent):
            continue
        found.append(f"{_spelled(there)} where {name} has {_spelled(sent)}")
        if normalize("NFC", there) == normalize("NFC", sent):
            form = "NFC" if is_normalized("NFC", there) else "NFD"
            found[-1] += f" (the file's Unicode normal form is {form})"
    return found


def _is_plain(text: str) -> bool:
    return text.isascii() and text.replace("\t", "").isprintable()


def _part_like(line: str, meant: str) -> str:
    """`meant` may be a small part of a long line."""
    folds = {character: "".join(fold(character).split()) for character in {*line, *meant}}
    wanted = "".join(map(folds.__getitem__, meant))
    at = "".join(map(folds.__getitem__, line)).find(wanted)
    if at < 0 or not wanted:
        return line.strip(" \t")[:_MAX_COMPARED]
    part, position = [], 0
    for character in line:
        # What folds to nothing at either end may be the very difference.
        if position + len(folds[character]) > at + len(wanted):
            break
        if position >= at:
            part.append(character)
        position += len(folds[character])
    return "".join(part).strip(" \t")[:_MAX_COMPARED]


def _spelled(text: str) -> str:
    from unicodedata import name

    points = [f"U+{ord(each):04X} {name(each, '')}".strip() for each in text[:_MAX_NAMED]]
    return (" + ".join(points) or "nothing") + (" and more" if len(text) > _MAX_NAMED else "")
