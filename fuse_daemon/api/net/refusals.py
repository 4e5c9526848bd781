"""Turns an error into what the caller is told. Internal details go to the log only."""

import logging

from connectrpc.code import Code
from connectrpc.errors import ConnectError

from fuse_daemon.core import errors
from fuse_daemon.services.store.base import LeaseLost

log = logging.getLogger("fuse")

# These describe the caller's own request. The first that fits counts.
_CALLERS_FAULT = (
    (errors.OutOfRange, Code.OUT_OF_RANGE),
    (errors.BadRequest, Code.INVALID_ARGUMENT),
    (errors.NotFound, Code.NOT_FOUND),
    (errors.Forbidden, Code.PERMISSION_DENIED),
    (errors.LimitReached, Code.RESOURCE_EXHAUSTED),
)


def unauthenticated() -> ConnectError:
    return ConnectError(
        Code.UNAUTHENTICATED, "The token is missing or unknown. Send `Authorization: Bearer TOKEN`."
    )


def unavailable() -> ConnectError:
    return ConnectError(Code.UNAVAILABLE, "This instance cannot serve that now. Try again.")


def refusal(error: Exception) -> ConnectError:
    cause = errors.first_leaf(error)
    if isinstance(cause, ConnectError):
        return cause
    for kind, code in _CALLERS_FAULT:
        if isinstance(cause, kind):
            return ConnectError(code, str(cause))
    if not isinstance(cause, errors.FuseError):
        log.error("internal error", exc_info=error)
        return ConnectError(Code.INTERNAL, "Internal error. The server's log has the details.")
    # These may name paths, URLs and lines of the config.
    log.warning("a request failed: %s", cause)
    if isinstance(cause, errors.Unavailable | LeaseLost):
        return unavailable()
    return ConnectError(
        Code.FAILED_PRECONDITION,
        "The server is not set up to run this. Its operator will find the cause in its log.",
    )
