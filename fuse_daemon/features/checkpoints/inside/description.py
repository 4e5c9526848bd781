"""Puts a plan into words."""

import hashlib
import json
import os

from fuse_daemon.features.checkpoints.inside.dropped import Dropped
from fuse_daemon.features.checkpoints.inside.plan import MISSING, PRUNED, SHARED, UNSAVED, Plan
from fuse_daemon.features.checkpoints.inside.repository import DROPPED, SYMBOLIC, Repository

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuse_daemon.features.checkpoints.inside.store import Json

_MAX_LISTED = 10_000
_MAX_SKIPPED = 1000
_KINDS = {"refs/heads/": "branch ", "refs/tags/": "tag "}
_PROGRESS = {"stash": "the stash", "operation": "the state of a merge or rebase"}


def describe(plan: Plan, repository: Repository | None) -> "Json":
    files = plan.changes.get("files", {})
    listed = []
    for path, (now, target) in sorted(files.items())[:_MAX_LISTED]:
        entry = {"path": shown(path), "action": _action(now, target)}
        if mark := plan.marks.get(("files", path)):
            entry["note"] = mark
        if ("files", path) in plan.left:
            entry["note"] = f"only in part: {plan.left['files', path]}"
        listed.append(entry)
    left = {
        _name(part, name): reason
        for (part, name), reason in sorted(plan.left.items())
        if part != "files" or name not in files
    }
    skipped = [
        {"path": name, "reason": reason, "lost": reason in (UNSAVED, MISSING, PRUNED)}
        for name, reason in left.items()
    ]
    return {
        "changes": listed,
        "count": len(files),
        "git": _git_actions(plan.changes, repository) if repository else [],
        "kept": _kept(plan.changes, repository) if repository else [],
        "skipped": sorted(skipped, key=lambda entry: not entry["lost"])[:_MAX_SKIPPED],
        "damaged": not {MISSING, PRUNED}.isdisjoint(plan.left.values()),
        "uncertain": any(plan.left.get(key) == mark for key, mark in plan.marks.items()),
        "shared": SHARED in plan.left.values(),
        "digest": digest(plan),
    }


def digest(plan: Plan) -> str:
    """Tells whether a plan is still the one that the user saw."""
    return hashlib.sha256(json.dumps(plan.changes, sort_keys=True).encode()).hexdigest()[:16]


def shown(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _action(now: object, target: object) -> str:
    return "delete" if not target else "revert" if now else "restore"


def _name(part: str, name: str) -> str:
    if part == "files":
        return shown(name)
    if part == "refs":
        prefix = next((prefix for prefix in _KINDS if name.startswith(prefix)), "")
        return _KINDS.get(prefix, "") + shown(name.removeprefix(prefix))
    return _PROGRESS[name] if part == "progress" else "what is staged"


def _kept(changes: "Json", repository: Repository) -> list[str]:
    """The refs that will hold what is dropped."""
    if not changes.keys() - {"files"}:
        return []
    dropped = Dropped(repository, changes)
    return [*dropped.objects, *[f"{DROPPED}staged-*"] * bool(dropped.staged)]


def _git_actions(changes: "Json", repository: Repository) -> "list[Json]":
    actions = []
    refs = changes.get("refs", {})
    for name, (now, target) in sorted(refs.items()):
        text = _name("refs", name)
        if target:
            where = _name("refs", target[len(SYMBOLIC) :]) if SYMBOLIC in target else target[:7]
            text += f" {'to' if now else 'at'} {where}"
        actions.append(("move" if now and target else _action(now, target), text))
    if refs:
        current = repository.refs()
        sides = [current, current | {name: target for name, (_, target) in refs.items()}]
        tips_now, tips_then = (
            [v for v in side.values() if v and SYMBOLIC not in v] for side in sides
        )
        for action, tips, others in (
            ("drop", tips_now, tips_then),
            ("restore", tips_then, tips_now),
        ):
            commits = repository.commits(list(set(tips) - set(others)), others) or []
            actions += [(action, f"commit {c['id'][:7]} {c['subject']}") for c in commits[::-1]]
    if index := changes.get("index"):
        actions.append(("revert", f"what is staged of {len(index)} file{'s' * (len(index) > 1)}"))
    if stash := changes.get("progress", {}).get("stash"):
        for action, entries, staying in (("drop", *stash), ("restore", *stash[::-1])):
            messages = (entry.partition("\t")[2] for entry in entries if entry not in staying)
            actions += [(action, f"stash {shown(message)}") for message in messages]
    if operation := changes.get("progress", {}).get("operation"):
        actions.append((_action(*operation), _PROGRESS["operation"]))
    return [{"action": action, "what": what} for action, what in actions]
