"""The helper's entry point. It reads orders from stdin and prints answers, as lines of JSON.

The first line is its setup. Each order runs under the store's lock, on the state as it is on disk.
"""

import fcntl
import json
import os
import select
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from fuse_daemon.features.checkpoints.inside import journal, retention
from fuse_daemon.features.checkpoints.inside.process import CheckpointFailure, GitFailure
from fuse_daemon.features.checkpoints.inside.recording import copy_borrowed, record
from fuse_daemon.features.checkpoints.inside.repository import Repository
from fuse_daemon.features.checkpoints.inside.scan import Scanner
from fuse_daemon.features.checkpoints.inside.store import CheckpointStore, StoreDamaged
from fuse_daemon.features.checkpoints.inside.versions import is_unsaved

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuse_daemon.features.checkpoints.inside.store import Json
    from fuse_daemon.features.checkpoints.inside.watch import TreeWatch

_MAX_NAMED = 10_000
_REQUEST_FACTS = ("loop", "seq", "calls", "contested")
# Setting up a watch costs more than it saves in a request with one call.
_SCANS_BEFORE_WATCHING = 2
# How long after a comparison of all files the watch's word is enough. The kernel does not report
# every write, and a user's unreported one within this time can count as a call's.
_TRUST_SECONDS = 0.1
# Without an order for this long, the model is thinking, and there is time for what was put off.
_PAUSE_SECONDS = 0.1


class Helper:
    def __init__(self, setup: "Json") -> None:
        self._setup = setup
        self.store = CheckpointStore(setup["store"], setup["workspace"], setup["git"])
        self._request = os.urandom(8).hex()
        self._alive = -1
        self.in_call = False
        self.owes_copies = False
        self._watch: TreeWatch | None = None
        self._scans = 0
        # The index that the last scan left, once it is committed.
        self._scanned_index = ""
        self._compared_at = 0.0

    def answer(self, order: "Json") -> "Json":
        store = self.store
        try:
            os.chdir(store.workspace)
            with open(f"{store.path}/lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                try:
                    answer = self._attempt(order)
                except StoreDamaged as damage:
                    store.set_aside(str(damage))
                    answer = self._attempt(order)
        except CheckpointFailure as error:
            answer = {"error": str(error)}
        except OSError as error:
            answer = {"error": f"{error.strerror}{f': {error.filename}' if error.filename else ''}"}
        notices, store.notices = store.notices, []
        return answer | {"id": order["id"], "notices": notices}

    def catch_up(self) -> None:
        """Copies the borrowed contents. If that fails, the next comparison does it."""
        self.owes_copies = False
        self.store.notices = self.answer({"operation": "copy", "id": 0})["notices"]

    def beat(self) -> None:
        with suppress(OSError):
            os.utime(self._alive)

    def _attempt(self, order: "Json") -> "Json":
        store, setup = self.store, self._setup
        try:
            store.load()
            repository = Repository.find(store, setup["repository"])
            scanner = Scanner(store, repository, setup["hidden"], setup["rebuildable"])
            if store.exists("loops"):
                from fuse_daemon.features.checkpoints.inside.migration import migrate

                migrate(store, repository, scanner)
            if order["operation"] == "copy":
                copy_borrowed(store, repository)
                store.commit()
                return {}
            operation: Callable[[CheckpointStore, Repository | None, Scanner, Json], Json] = (
                self._track
            )
            if order["operation"] != "track":
                from fuse_daemon.features.checkpoints.inside.reverting import OPERATIONS

                operation = OPERATIONS[order["operation"]]
            return operation(store, repository, scanner, order)
        except GitFailure:
            store.check_index()
            raise
        finally:
            with suppress(OSError):
                store.discard()

    def _track(
        self, store: CheckpointStore, repository: Repository | None, scanner: Scanner, order: "Json"
    ) -> "Json":
        """Takes a snapshot, and then notes which calls of this request run from here on."""
        # A call's start needs no snapshot just after one, unless another call ends with it.
        known = store.state["requests"].get(self._request)
        ending = known and any(call not in order["calls"] for call in known["calls"])
        fresh = known and not order["snapshot"] and not ending
        fresh = fresh and not (order["last"] and known and known.get("unchecked"))
        if known:
            # The daemon does not wait for this snapshot, so a step takes its time from the order.
            known |= {"contested": order["contested"], "ended": order["time"]}
            if ending:
                known["still_running"] = [c for c in known["calls"] if c in order["calls"]]
        scanned_index, self._scanned_index = self._scanned_index, ""
        due = (
            self._scans >= _SCANS_BEFORE_WATCHING and not order["last"] and sys.platform == "linux"
        )
        if known and not fresh and (self._watch or due):
            stale = scanned_index != store.state.get("index")
            self._watch = scanner.use_watch(self._watch, trusted=self._trusts(order), stale=stale)
        started = time.time()
        steps = (
            [] if fresh else record(store, repository, scanner, order["only"] if known else None)
        )
        requests = store.state["requests"]
        if order["last"]:
            requests.pop(self._request, None)
            store.state["ended"] += 1
        else:
            self._show_life()
            unchecked = known.get("unchecked", []) if known else []
            if known and known["calls"] and scanner.has_looked and not scanner.has_compared:
                calls = [call["id"] for call in known["calls"]]
                unchecked += [{"calls": calls, "since": self._compared_at, "time": order["time"]}]
            requests[self._request] = {name: order[name] for name in _REQUEST_FACTS}
            requests[self._request]["unchecked"] = unchecked
            if journal.covered_from(store, order["loop"]) is None:
                journal.cover_from(store, order["loop"], order["seq"])
        store.commit()
        self._scans += scanner.has_looked
        self._scanned_index = store.state["index"] if scanner.has_looked else scanned_index
        if scanner.has_compared:
            self._compared_at = started
        self.in_call = bool(order["calls"])
        self.owes_copies = bool(store.state.get("borrowed"))
        for name in set(store.names("running")) - requests.keys():
            store.remove(f"running/{name}")
        if retention.is_due(store):
            with suppress(GitFailure, OSError):  # It needs room, and is tried again.
                retention.trim(store)
        unindexed = store.state["unindexed"]
        lost = (
            path
            for step in steps
            if step["request"] == self._request and step["source"] != "outside"
            for path, (old, new) in step["changes"].get("files", {}).items()
            if is_unsaved(old) and new is None
        )
        unsaved = (path for path, (_, version) in unindexed.items() if is_unsaved(version))
        return {
            "unsaved": sorted(unsaved)[:_MAX_NAMED],
            "lost": sorted(lost)[:_MAX_NAMED],
            "total": journal.sum_up(store, order["loop"], self._request) if order["last"] else None,
        }

    def _trusts(self, order: "Json") -> bool:
        """Not beside another task, whose changes could then be told apart only by their times."""
        alone = len(self.store.state["requests"]) == 1 and not any(order["contested"].values())
        # Better a little early after a call, while the model thinks, than just before the next.
        limit = _TRUST_SECONDS * (1 if order["calls"] else 0.8)
        recent = 0 <= time.time() - self._compared_at < limit
        return alone and recent and not order["last"]

    def _show_life(self) -> None:
        if not self.store.exists(name := f"running/{self._request}"):
            self._alive = os.open(f"{self.store.path}/{name}", os.O_WRONLY | os.O_CREAT, 0o600)
            fcntl.flock(self._alive, fcntl.LOCK_EX)
        self.beat()


def _has_order(within_seconds: float) -> bool:
    return bool(select.select([0], [], [], within_seconds)[0])


def main() -> None:
    helper, pending = None, b""
    while True:
        if helper and helper.owes_copies and not _has_order(_PAUSE_SECONDS):
            helper.catch_up()
        while helper and helper.in_call and not _has_order(journal.HEARTBEAT_SECONDS):
            helper.beat()
        if not (chunk := os.read(0, 1 << 16)):
            return
        *lines, pending = (pending + chunk).split(b"\n")
        for message in map(json.loads, lines):
            if helper:
                print(json.dumps(helper.answer(message)), file=sys.stdout, flush=True)
            else:
                helper = Helper(message)
                # New directories get the workspace's own permissions.
                os.umask(~os.stat(message["workspace"]).st_mode & 0o077)
