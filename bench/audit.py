"""The store and the audit log. `python -m bench.audit [--records 1000000]`"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import anyio
from msgspec.structs import asdict

from bench.report import figure, median_seconds
from fuse_daemon.core.events import Draft
from fuse_daemon.services.audit.base import AuditQuery
from fuse_daemon.services.audit.chains import Chain, Head
from fuse_daemon.services.audit.log import insert_record
from fuse_daemon.services.storage import open_store
from fuse_daemon.services.store.database import Session
from tests.support.stores import TTL, entry, loop

SMALL = 1000
BATCH = 1000
# The child reports its own peak, as `ru_maxrss` would count this process's memory at the fork.
MEASURED_CLI = """
import sys
from fuse_daemon.__main__ import main
status = main(["audit", *sys.argv[1:]])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], file=sys.stderr)
sys.exit(status)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=50_000)
    records = parser.parse_args().records
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small"), Path(folder, "large")
        anyio.run(write_costs, Path(folder, "writes"))
        anyio.run(fill, small, SMALL)
        anyio.run(fill, large, records)
        sizes = f"{records:,} records against {SMALL:,}"
        anyio.run(query_costs, small, large, sizes)
        few, many = median_seconds(
            *(partial(cli, home, "list") for home in (small, large)), runs=15
        )
        figure(f"fuse audit list, {sizes}", many / few, at_most=1.2, detail=f"{many * 1e3:.0f} ms")
        for home in (small, large):
            cli(home, "export", output=home / "export")
        for name, extra in (("verify", ()), ("verify FILE", ("export",))):
            base = cli(small, "verify", *extra)
            started = time.perf_counter()
            peak = cli(large, "verify", *extra)
            detail = f"{peak:.0f} MB, {time.perf_counter() - started:.1f} s"
            figure(f"{name}, peak memory, {sizes}", peak / base, at_most=1.2, detail=detail)
        figure("store size per record", (large / "fuse.db").stat().st_size / records, "B")


async def write_costs(home: Path) -> None:
    async with open_store(home, None) as (store, log):
        lease = await store.create_loop(loop(), TTL)
        with open(home / "probe", "wb", buffering=0) as probe:

            async def sync() -> None:
                probe.write(bytes(4096))
                os.fsync(probe.fileno())

            decision, append, bare, outcome = await medians(
                lambda: log.record(lease, entry()),
                lambda: store.append(lease, [Draft("tool.result", {"result": "x" * 500})]),
                sync,
                lambda: log.record_outcome(1, "success", 0.01),
                pause=0.003,
            )
    figure("a bare write and fsync", bare * 1e3, "ms")
    for name, cost in (("an event", append), ("a decision", decision), ("an outcome", outcome)):
        figure(f"{name}, against a bare fsync", cost / bare, detail=f"{cost * 1e3:.2f} ms")


async def query_costs(small: Path, large: Path, sizes: str) -> None:
    async with open_store(small, None) as (_, few), open_store(large, None) as (_, many):
        for name, query in (
            ("latest 50", AuditQuery(limit=50)),
            ("latest 50 of a tool", AuditQuery(limit=50, tool="grep")),
            ("latest 50 of an old loop", AuditQuery(limit=50, loop_id="loop0")),
        ):
            base, cost = await medians(*(partial(log.decisions, query) for log in (few, many)))
            figure(f"{name}, {sizes}", cost / base, at_most=1.2, detail=f"{cost * 1e3:.2f} ms")


async def fill(home: Path, records: int) -> None:
    """Real signed records, decisions and outcomes in turn, but many to a transaction."""
    decision = {"type": "decision", **asdict(entry())}

    def batch(head: Head, session: Session) -> Head:
        for _ in range(BATCH // 2):
            varied = {
                "loop_id": f"loop{head.seq // 100}",
                "tool": ("bash", "grep")[head.seq % 4 // 2],
            }
            head = insert_record(session, chain.signer, head, decision | varied)
            outcome = {
                "type": "outcome",
                "decision": head.seq,
                "outcome": "success",
                "seconds": 0.1,
            }
            head = insert_record(session, chain.signer, head, outcome)
        return head

    async with open_store(home, None) as (_, log):
        chain = Chain(log.folder)
        while chain.head.seq < records:
            chain.head = await log.database.write(partial(batch, chain.head), slow=True)
        chain.save(chain.sign(chain.head))
        chain.close()


async def medians(*actions: Callable[[], Awaitable[object]], pause: float = 0) -> list[float]:
    samples: list[list[float]] = [[] for _ in actions]
    for _ in range(200):
        for action, times in zip(actions, samples, strict=True):
            started = time.perf_counter()
            await action()
            times.append(time.perf_counter() - started)
        await anyio.sleep(pause)
    return [statistics.median(times) for times in samples]


def cli(home: Path, *arguments: str, output: Path = Path(os.devnull)) -> float:
    """Runs `fuse audit` and returns its peak memory in MB."""
    with output.open("w") as sink:
        done = subprocess.run(
            [sys.executable, "-c", MEASURED_CLI, *arguments],
            cwd=home,
            env={**os.environ, "FUSE_HOME": str(home), "FUSE_PG_DSN": ""},
            stdout=sink,
            stderr=subprocess.PIPE,
            check=True,
        )
    return int(done.stderr.split()[-1]) / 1024


if __name__ == "__main__":
    main()
