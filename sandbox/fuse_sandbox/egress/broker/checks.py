"""Refuses a request that a server could understand otherwise than the gate does."""

import re
from urllib.parse import unquote, unquote_plus

import h11

from fuse_sandbox.egress.broker.rules import pattern
from fuse_sandbox.egress.guard import Target
from fuse_sandbox.egress.messages import ProxyRefusal, header
from fuse_sandbox.egress.request import parse_authority

_METHOD = re.compile(rb"(?!TRAC[EK]$|CONNECT$)[A-Z-]{1,20}")
_DOT_SEGMENT = re.compile(r"[/\\]\.\.?(?:[/\\;]|$)|[\0-\x1f\x7f]")
_FORM_PART = re.compile(r'name="?([^";\r\n]{1,64})', re.IGNORECASE)
OTHER_LOGIN = (
    "it carries a login ({}) that is not a placeholder for this host, and could reach a "
    "stranger's account. Send the credential's variable in the Authorization header."
)


def check_head(request: h11.Request, path: str, target: Target, default_port: int) -> None:
    """`path` includes the query. The login headers are left to `logins`."""
    if not _METHOD.fullmatch(request.method):
        raise ProxyRefusal("that method is not passed on.")
    try:
        named = parse_authority(header(request, b"host").decode(), default_port)
    except ValueError:
        named = None
    if named != Target(target.host, target.port):
        raise ProxyRefusal(f"its Host header does not name {target}.")
    bare, _, query = path.partition("?")
    if not bare.startswith("/") or "#" in path or _DOT_SEGMENT.search(unquote(unquote(bare))):
        raise ProxyRefusal("its path must start with `/`, and hold no `.` or `..` segment.")
    # Java offers HTTP/2 in this way, and goes on without it.
    if header(request, b"upgrade") not in (b"", b"h2c"):
        raise ProxyRefusal(
            "an upgrade, such as to WebSocket, would carry messages that nobody judges."
        )
    _check_text(unquote(path), "a token in the URL")
    _check_fields(_field_names(query))
    for key, value in request.headers:
        name = header_name(key)
        if pattern("headers", "override").fullmatch(name):
            raise ProxyRefusal(f"the header {name} would change what the request means.")
        if not pattern("headers", "login").fullmatch(name):
            if pattern("headers", "other_login").fullmatch(name):
                raise ProxyRefusal(OTHER_LOGIN.format(f"the header {name}"))
            _check_text(value.decode("latin-1"), f"a token in the header {name}")


def check_form(content_type: str, start: bytes) -> None:
    """Web frameworks read a login or another method from a form, as they do from a query."""
    if "multipart" in content_type.lower():
        _check_fields(_FORM_PART.findall(start.decode("latin-1")))
    elif not content_type or "urlencoded" in content_type.lower():
        _check_fields(_field_names(start.decode("latin-1")))


def may_mutate(path: str) -> bool:
    """Some GraphQL servers run a mutation that comes in the query of a GET."""
    bare, _, query = (unquote_plus(part).lower() for part in path.partition("?"))
    return bare.rstrip("/").endswith("/graphql") and "mutation" in query


def header_name(key: bytes) -> str:
    """Many servers take `_` for `-`."""
    return key.decode().lower().replace("_", "-")


def _field_names(text: str) -> set[str]:
    names = {field.partition("=")[0] for field in re.split("[&;]", text) if "=" in field}
    return {unquote_plus(name).partition("[")[0].strip() for name in names if len(name) < 256}


def _check_fields(names: set[str] | list[str]) -> None:
    for name in names:
        if pattern("parameters", "login").fullmatch(name):
            raise ProxyRefusal(OTHER_LOGIN.format(f"the parameter {name}"))
        if pattern("parameters", "override").fullmatch(name):
            raise ProxyRefusal(f"the parameter {name} would change what the request means.")


def _check_text(text: str, what: str) -> None:
    if pattern("tokens", "shape").search(text):
        raise ProxyRefusal(OTHER_LOGIN.format(what))
