"""Changes YAML text in place, so that comments, quoting and layout stay byte for byte.

A round-trip library would re-indent the file, and move or drop comments beside a changed list.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml import CollectionNode, MappingNode, Node, SequenceNode

from fuse_daemon.core.config.document import KeyPath

_PLAIN = re.compile(r"(?!null$)[A-Za-z/][\w./-]*", re.ASCII | re.IGNORECASE)


def put(text: str, key: KeyPath, value: Any) -> str:
    """Sets a key, creating its parents. A list index adds an item at the list's end."""
    node, name, key = _descend(text, key)
    for part in reversed(key):
        value = [value] if isinstance(part, int) else {part: value}
    if key and isinstance(node, CollectionNode) and node.value:
        if node.flow_style:
            last = node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1]
            return _replace(text, _end(last), _end(last), ", " + _flow(value)[1:-1])
        return _insert(text, _content_end(node), value, _indent(text, node))
    if node is None:
        return _insert(text, len(text), value, 0)
    if name is None or not (_is_block(node) or _needs_block(value)):
        gap = "" if text[_start(node) - 1].isspace() else " "
        return _replace(text, _start(node), _end(node), gap + _flow(value))
    after_colon = text.index(":", _end(name)) + 1
    text = _replace(text, after_colon, max(after_colon, _content_end(node)), "")
    return _insert(text, after_colon, value, _column(text, _start(name)) + 2)


def remove_item(text: str, key: KeyPath, index: int) -> str:
    node, _, _ = _descend(text, key)
    if not isinstance(node, SequenceNode):
        return text
    items = [item for item in node.value if item.value]
    item = items[index]
    if not node.flow_style:
        dash = text.rindex("-", 0, _start(item))
        return _replace(text, dash - _column(text, dash), _line_end(text, _content_end(item)), "")
    return text[: _start(item)] + re.sub(r"\A\s*,[ ]*", "", text[_end(item) :])


def _descend(text: str, key: KeyPath) -> tuple[Node | None, Node | None, KeyPath]:
    """The deepest node on the way, its key if that is in a block, and the rest of the way."""
    node, name = yaml.compose(text, Loader=yaml.CBaseLoader), None
    if node is not None and node.value == "":
        return None, None, key
    while key and isinstance(node, MappingNode):
        found = [pair for pair in node.value if pair[0].value == key[0]] or [
            pair for pair in node.value if pair[0].value.lower() == key[0]
        ]
        if not found:
            break
        name, node, key = None if node.flow_style else found[0][0], found[0][1], key[1:]
    return node, name, key


def _is_block(node: Node) -> bool:
    return isinstance(node, CollectionNode) and not node.flow_style


def _start(node: Any) -> int:
    return int(node.start_mark.index)


def _end(node: Any) -> int:
    return int(node.end_mark.index)


def _content_end(node: Node) -> int:
    """A block's own end lies past the comments that introduce whatever follows it."""
    if not _is_block(node):
        return _end(node)
    return max(map(_content_end, node.value[-1] if isinstance(node, MappingNode) else node.value))


def _column(text: str, index: int) -> int:
    return index - text.rfind("\n", 0, index) - 1


def _indent(text: str, node: Node) -> int:
    if isinstance(node, MappingNode):
        return _column(text, _start(node.value[0][0]))
    return _column(text, text.rindex("-", 0, _start(node.value[0])))


def _line_end(text: str, index: int) -> int:
    return text.find("\n", max(index - 1, 0)) + 1 or len(text)


def _replace(text: str, start: int, end: int, new: str) -> str:
    return text[:start] + new + text[end:]


def _insert(text: str, after: int, value: Any, indent: int) -> str:
    newline, at = "\r\n" if "\r\n" in text else "\n", _line_end(text, after)
    lines = "".join(" " * indent + line + newline for line in _block(value))
    return _replace(text, at, at, lines if at == 0 or text[at - 1] == "\n" else newline + lines)


def _needs_block(value: Any) -> bool:
    return isinstance(value, dict | list) and bool(value)


def _block(value: Any) -> Iterator[str]:
    """Maps and lists take a line for each entry, and tuples stay on one line."""
    if not _needs_block(value):
        yield _flow(value)
    elif isinstance(value, list):
        for item in value:
            yield from (("  " if i else "- ") + line for i, line in enumerate(_block(item)))
    else:
        for name, item in value.items():
            if _needs_block(item):
                yield f"{_flow(name)}:"
                yield from ("  " + line for line in _block(item))
            else:
                yield f"{_flow(name)}: {_flow(item)}"


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(k)}: {_flow(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if not isinstance(value, str):
        return str(value).lower()
    if _PLAIN.fullmatch(value):
        return value
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=1 << 30).strip()
