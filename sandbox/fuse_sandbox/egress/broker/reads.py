"""Tells the POSTs that only read from those that write. In any doubt, a request writes."""

import json
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import Struct

from fuse_sandbox.egress.broker import rules

_MAX_UNPACKED = 8 << 20
_MAX_GRAPHQL_TOKENS = 20_000
_GRAPHQL_KEYS = {"query", "variables", "operationName"}
_LFS_KEYS = {"operation", "objects", "transfers", "ref", "hash_algo"}
_NPM_TREE_KEYS = {
    *("name", "version", "integrity", "dev", "requires", "dependencies"),
    *("install", "remove", "metadata", "lockfileVersion", "packages"),
    *("node_version", "npm_version", "platform", "arch", "node_env"),
}
_GIT_LENGTH = re.compile(rb"[0-9a-f]{4}")
_GIT_LINE = re.compile(
    rb"(want|want-ref|have|done|shallow|deepen[a-z-]*|filter|command|agent|object-format|peel"
    rb"|symrefs|unborn|ref-prefix|thin-pack|no-progress|include-tag|ofs-delta|sideband-all"
    rb"|session-id|server-option|packfile-uris|wait-for-done)([ =][^\n]{1,500})?\n?"
)


class RequestPurpose(Struct, frozen=True):
    # Why it only reads, or nothing if it may write.
    reads: str = ""
    # The GraphQL mutations that it calls, if those are all that it does.
    mutations: tuple[str, ...] = ()


def purpose_of_post(path: str, content_type: str, encoding: str, body: bytes) -> RequestPurpose:
    """`path` includes the query, and `body` is whole. Blocking."""
    # A server would look for its fields in a multipart body, or decode another charset.
    if "?" in path or re.search(r"multipart|charset=(?!\"?utf-?8)", content_type, re.IGNORECASE):
        return RequestPurpose()
    declared = content_type.partition(";")[0].strip().lower()
    for entry in rules.table()["reads"].values():
        if re.fullmatch(entry["path"], path) and declared == entry.get("content_type", declared):
            with suppress(ValueError, RecursionError, zlib.error):
                plain = _unpacked(body, encoding)
                if entry["body"] == "graphql":
                    return _graphql(plain, content_type, entry["reason"])
                if _CHECKS[entry["body"]](plain):
                    return RequestPurpose(entry["reason"])
    return RequestPurpose()


def _unpacked(body: bytes, encoding: str) -> bytes:
    if not encoding:
        return body
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 16)
    plain = unpacker.decompress(body, _MAX_UNPACKED)
    if encoding != "gzip" or not unpacker.eof or unpacker.unused_data:
        raise ValueError("not one gzip stream of a bounded size")
    return plain


def _json(body: bytes) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        # Parsers disagree on which of two equal keys counts.
        if len(fields := dict(pairs)) < len(pairs):
            raise ValueError("a key is given twice")
        return fields

    return json.loads(body.decode(), object_pairs_hook=unique)


def _graphql(body: bytes, content_type: str, reason: str) -> RequestPurpose:
    import graphql  # Slow to import.

    # Unless it is declared as JSON, the same bytes may be read as a form with a `query` field.
    if "json" not in content_type.partition(";")[0].lower() and re.search(rb"[&;][^&]*=", body):
        return RequestPurpose()
    sent, mutations = _json(body), list[str]()
    for request in sent if isinstance(sent, list) and sent else [sent]:
        # Any other key may name a stored operation, which cannot be seen from here.
        if not isinstance(request, dict) or not request.keys() <= _GRAPHQL_KEYS:
            return RequestPurpose()
        text = request.get("query")
        # Parsers disagree on which of these characters end a comment.
        if not isinstance(text, str) or re.search("\r(?!\n)|[\0\v\f\x85\u2028\u2029]", text):
            return RequestPurpose()
        try:
            document = graphql.parse(text, no_location=True, max_tokens=_MAX_GRAPHQL_TOKENS)
        except graphql.GraphQLError:
            return RequestPurpose()
        for part in document.definitions:
            if isinstance(part, graphql.FragmentDefinitionNode):
                continue
            if not isinstance(part, graphql.OperationDefinitionNode):
                return RequestPurpose()
            if part.operation is graphql.OperationType.QUERY:
                continue
            selections = part.selection_set.selections
            names = [each.name.value for each in selections if isinstance(each, graphql.FieldNode)]
            if part.operation is not graphql.OperationType.MUTATION or len(names) < len(selections):
                return RequestPurpose()
            mutations += names
    return (
        RequestPurpose(mutations=tuple(dict.fromkeys(mutations)))
        if mutations
        else RequestPurpose(reason)
    )


def _is_git_fetch(body: bytes) -> bool:
    """Git sends lines, each after its length in four hex digits. 0, 1 and 2 are separators."""
    position = 0
    while digits := _GIT_LENGTH.match(body, position):
        length = int(digits[0], 16)
        if length > 2 and not _GIT_LINE.fullmatch(body, position + 4, position + length):
            return False
        position += max(length, 4)
    return 0 < position == len(body)


def _is_lfs_download(body: bytes) -> bool:
    sent = _object(body)
    return sent.keys() <= _LFS_KEYS and sent.get("operation") == "download"


def _lists_versions(body: bytes) -> bool:
    return all(isinstance(versions, list) for versions in _object(body).values())


def _is_package_tree(body: bytes) -> bool:
    sent = _object(body)
    return sent.keys() <= _NPM_TREE_KEYS and "dependencies" in sent


def _object(body: bytes) -> dict[str, Any]:
    if not isinstance(sent := _json(body), dict):
        raise ValueError("not a JSON object")
    return sent


_CHECKS: dict[str, Callable[[bytes], bool]] = {
    "git": _is_git_fetch,
    "lfs": _is_lfs_download,
    "npm-versions": _lists_versions,
    "npm-tree": _is_package_tree,
}
