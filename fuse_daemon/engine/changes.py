"""A call that may change the workspace."""

from msgspec import Struct

from fuse_daemon.core.events import Json
from fuse_daemon.engine.tool import CallContext


class PendingChange(Struct, frozen=True):
    tool: str
    args: Json
    call: CallContext


class NoWayBack(Struct, frozen=True):
    """Why a change could not be undone. The gate then asks, whatever the allow rules say."""

    reason: str
    # Mode `off` waives approvals, but not a protection that the user counts on and that has failed.
    asks_in_mode_off: bool = False
