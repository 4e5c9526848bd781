"""The lines in which `fuse undo`, `fuse rewind` and the shell show a plan and its outcome."""

from collections.abc import Sequence

from fuse_daemon.core.events import Json

_MAX_IRREVERSIBLE = 30
_NAMED_PATHS = 5


def plan_lines(plan: Json, irreversible: Sequence[str], conversation: str) -> list[str]:
    lost = [f"{entry['path']} ({entry['reason']})" for entry in plan["skipped"] if entry["lost"]]
    lines = []
    for group in (lost, irreversible):
        lines += [f"  {line}" for line in group[:_MAX_IRREVERSIBLE]]
        if len(group) > _MAX_IRREVERSIBLE:
            lines.append(f"  and {len(group) - _MAX_IRREVERSIBLE} more")
    lines = ["Cannot be taken back:", *lines] if lines else []
    for change in plan["changes"]:
        note = f" ({change['note']})" if "note" in change else ""
        lines.append(f"{change['action']:<8}{change['path']}{note}")
    if more := plan["count"] - len(plan["changes"]):
        lines.append(f"{'':8}and {more:,} more files")
    lines += [f"{action['action']:<8}{action['what']}" for action in plan["git"]]
    if plan["kept"]:
        lines.append(f"{'keep':<8}what git drops, as {some_of(plan['kept'])}")
    lines += [conversation] if conversation else []
    lines += leave_lines([entry for entry in plan["skipped"] if not entry["lost"]])
    if plan["made_repository"]:
        lines.append(f"{'leave':<8}.git (a repository that was made since)")
    if plan["resuming"]:
        lines.append(
            f"An earlier {plan['resuming']['kind']} did not finish. This is the rest of it."
        )
    elif plan["unfinished"]:
        lines.append(
            "That request never ended, so this holds any edit of yours from its last second."
        )
    return lines


def leave_lines(entries: Sequence[Json], word: str = "leave") -> list[str]:
    return [f"{word:<8}{entry['path']} ({entry['reason']})" for entry in entries]


def extent(files: int, git: bool, conversation: bool) -> str:
    """Such as "2 files, git's state and the conversation"."""
    parts = [f"{files:,} file{'s' * (files != 1)}"] * (files > 0 or not (git or conversation))
    parts += ["git's state"] * git + ["the conversation"] * conversation
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def some_of(paths: Sequence[str]) -> str:
    more = len(paths) - _NAMED_PATHS
    return ", ".join(paths[:_NAMED_PATHS]) + (f" and {more:,} more" if more > 0 else "")
