"""`--effort` and `--max-cost` last for one run, even if its loop sleeps or its daemon restarts."""

from msgspec.structs import replace

from fuse_daemon.core.events import Json
from fuse_daemon.engine.hosting.interfaces import LoopRequest
from fuse_daemon.services.store.base import LoopRecord

_KEYS = ("effort", "max_cost", "max_cost_after_seq")


def with_run_flags(options: Json, request: LoopRequest, last_seq: int = 0) -> Json:
    """A loop's stored options, with those of this run in place of an earlier one's."""
    options = {key: value for key, value in options.items() if key not in _KEYS}
    if request.effort:
        options["effort"] = request.effort
    if request.max_cost:
        after = request.charged_seqs.start - 1 if request.charged_seqs else last_seq
        options |= {"max_cost": request.max_cost, "max_cost_after_seq": after}
    return options


def continue_run(request: LoopRequest, record: LoopRecord) -> LoopRequest:
    """Fills in the flags of a run that has not finished, unless the request has its own."""
    stored = record.options if record.live else {}
    request = replace(request, effort=request.effort or stored.get("effort", ""))
    if request.max_cost or "max_cost" not in stored:
        return request
    charged = range(stored["max_cost_after_seq"] + 1, record.last_seq + 1)
    return replace(request, max_cost=stored["max_cost"], charged_seqs=charged)
