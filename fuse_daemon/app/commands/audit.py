"""`fuse audit`: reads the store itself, so it needs no daemon."""

import json
import os
import sys
import time
from argparse import ArgumentTypeError, Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path

import anyio

from fuse_daemon.app.commands.arguments import CommandParser, add_verb
from fuse_daemon.core.errors import FuseError, NotFound
from fuse_daemon.core.events import Json
from fuse_daemon.services.audit import display, review, search, trust
from fuse_daemon.services.audit.base import AuditQuery
from fuse_daemon.services.audit.chains import read_heads
from fuse_daemon.services.audit.log import SqlAuditLog
from fuse_daemon.services.storage import open_store
from fuse_proto.local import fuse_home
from fuse_proto.text import one_line

TABLE_ROWS = 50
_MAX_LINE = 64 << 20


def main(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    anyio.run(options.run, options)
    return 0


def _parser() -> CommandParser:
    parser = CommandParser(
        "fuse audit", description="Every permission decision, and why it was made."
    )
    command = partial(add_verb, parser.add_subparsers(required=True, metavar="COMMAND"))
    _add_filters(command("list", _list, f"list decisions; the table has the latest {TABLE_ROWS}"))
    show = command("show", _show, "show one record in full")
    show.add_argument("seq", metavar="SEQ", type=_count)
    show.add_argument("--json", action="store_true")
    command("export", _export, "print the whole log, with its proof, as JSON lines")
    verify = command("verify", _verify, "check the log, or an export, for tampering")
    verify.add_argument("file", metavar="FILE", nargs="?", type=Path)
    verify.add_argument("--key", help="the key that must have signed FILE")
    replay = command("replay", _replay, "list the past decisions that a config would change")
    replay.add_argument("--config", metavar="FILE", type=Path, required=True)
    _add_filters(replay)
    prune = command("prune", _prune, "delete old records; the rest still verifies")
    prune.add_argument("--before", metavar="DATE", type=_moment, required=True)
    prune.add_argument("--force", action="store_true", help="delete damaged records too")
    trusting = command("trust", _trust, "let another machine's key prune a shared log")
    trusting.add_argument("key", metavar="KEY")
    trusting.add_argument("--revoke", action="store_true")
    return parser


def _add_filters(parser: CommandParser) -> None:
    parser.add_argument("--json", action="store_true", help="one JSON object per line")
    parser.add_argument("--loop", default="", metavar="ID", help="a loop's id, or its start")
    for name in ("--tool", "--tenant", "--subject"):
        parser.add_argument(name, default="", metavar="NAME")
    parser.add_argument("--verdict", type=str.lower, choices=("allow", "ask", "deny"))
    for name in ("--since", "--until"):
        parser.add_argument(name, metavar="DATE", type=_moment, help="2026-01-31[T14:00], or 2h")
    parser.add_argument("--limit", metavar="N", type=_count, help="the latest N; 0 for all")


def _count(text: str) -> int:
    if not (text.isdecimal() and len(text) <= 18):
        raise ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _moment(text: str) -> float:
    """Parses a date or time, local unless it names a zone, or a duration back from now."""
    # A bare number is more likely a mistake than ISO 8601's short form.
    if "-" in text:
        with suppress(ValueError, OverflowError):
            return max(0, datetime.fromisoformat(text.strip().upper()).timestamp())
    from fuse_daemon.core.config.fields import parse_duration

    days = text.lower().removesuffix("d")
    with suppress(ValueError):
        ago = int(days) * 86400 if days.isdecimal() and days != text else parse_duration(days)
        return max(0, time.time() - ago)
    raise ArgumentTypeError(
        f"{text!r} is no date; write 2026-01-31, 2026-01-31T14:00, or an age such as 2h or 30d"
    )


@asynccontextmanager
async def _opened() -> AsyncIterator[SqlAuditLog]:
    async with open_store(Path(fuse_home()), os.environ.get("FUSE_PG_DSN")) as (_store, log):
        yield log


async def _decisions(
    log: SqlAuditLog, options: Namespace, limit: int | None
) -> AsyncIterator[Json]:
    query = AuditQuery(
        loop_id=options.loop and await search.complete_loop_id(log.database, options.loop),
        tenant=options.tenant,
        subject=options.subject,
        tool=options.tool,
        verdict=options.verdict or "",
        since=options.since,
        until=options.until,
        limit=limit or None,
    )
    async for page in search.pages(log.database, query):
        for record in page:
            yield record


async def _list(options: Namespace) -> None:
    abridged = options.limit is None and not options.json
    count = 0
    async with _opened() as log:
        async for record in _decisions(log, options, TABLE_ROWS if abridged else options.limit):
            if not count and not options.json:
                print(display.HEADING)
            print(json.dumps(record) if options.json else display.row(record))
            count += 1
    if not count and not options.json:
        print("No decision matches.", file=sys.stderr)
    if abridged and count == TABLE_ROWS:
        print(f"These are the latest {TABLE_ROWS}; --limit 0 lists all.", file=sys.stderr)


async def _show(options: Namespace) -> None:
    async with _opened() as log:
        record = await search.find(log.database, options.seq)
    if record is None:
        raise NotFound(f"there is no audit record {options.seq}; `fuse audit list` lists them")
    print(json.dumps(record) if options.json else display.details(record))


async def _export(_options: Namespace) -> None:
    async with _opened() as log:
        try:
            async for line in review.export(log):
                print(line)
            sys.stdout.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise FuseError(
                f"cannot write the export: {error.strerror}. Send it elsewhere."
            ) from None


async def _verify(options: Namespace) -> None:
    if options.file:
        print(_verify_file(options.file, options.key))
    elif options.key:
        raise FuseError("--key checks an export; name its FILE")
    else:
        async with _opened() as log:
            print(display.summary(await review.verify_store(log)))


def _verify_file(path: Path, required_key: str | None) -> str:
    folders = list(Path(fuse_home()).glob("audit/*/"))
    ours = {head.chain for folder in folders for head in read_heads(folder)}
    trusted = ours.union(*map(trust.trusted_keys, folders))
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            report, key = review.verify_export(iter(partial(file.readline, _MAX_LINE), ""), trusted)
    except OSError as error:
        raise FuseError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if required_key and key != required_key.strip().lower():
        raise FuseError(f"{path} is signed by key {key}, not the one you named. Do not trust it.")
    signed = f"{display.summary(report)}\nThe export is signed by key {key}"
    if required_key or key in ours:
        return f"{signed}."
    return f"{signed}, which is not this machine's. Check it with its owner, and pass it as --key."


async def _replay(options: Namespace) -> None:
    from fuse_daemon.app.commands.console import warn
    from fuse_daemon.services.audit.replay import Replay, policy_verdict

    replay = Replay(Path(fuse_home()), options.config.absolute(), os.environ)
    warn(replay.loaded.warnings)
    judged = changed = 0
    async with _opened() as log:
        async for record in _decisions(log, options, options.limit):
            if (was := policy_verdict(record)) is None:
                continue
            now = replay.judge(record)
            judged += 1
            if now.verdict is was:
                continue
            changed += 1
            if options.json:
                why = {name: getattr(now, name) for name in ("layer", "reason", "rule", "source")}
                print(json.dumps({**record, "replay": {"was": was, "verdict": now.verdict, **why}}))
            else:
                print(
                    f"{int(record['seq']):>7}  {was:5} -> {now.verdict:5}  {display.call(record)}"
                )
                print(one_line(f"{'':25}{now.reason} ({now.source})"))
    print(f"{changed} of {judged} decisions would change.", file=sys.stderr)


async def _prune(options: Namespace) -> None:
    async with _opened() as log:
        count = await review.prune(log, options.before, options.force)
        print(f"Pruned {count} records.")
        if count and log.database.shared:
            print(
                "On other machines, `fuse audit verify` fails until they trust this one's key "
                "with `fuse audit trust KEY`. `fuse audit verify` here prints it.",
                file=sys.stderr,
            )


async def _trust(options: Namespace) -> None:
    async with _opened() as log:
        (trust.revoke if options.revoke else trust.trust)(log.folder, options.key)
    print(f"Prunes signed by that key {'do not count' if options.revoke else 'count'} here.")
