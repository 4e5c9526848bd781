"""The network server on both stores: delivery, capacity, parked loops and replay."""

import argparse
import asyncio
import multiprocessing
import os
import random
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import psutil
from protobuf.wkt import Timestamp

import grpc
from bench.report import figure
from fuse_daemon.core.events import Draft
from fuse_daemon.services.storage import open_store
from fuse_daemon.services.store.base import LoopRecord
from fuse_proto.gen.fuse.loop.v1 import loop_pb as pb
from tests.support.harness import Fuse
from tests.support.net import ALICE, AUTH, Server
from tests.support.postgres import Postgres
from tests.support.scripted_model import Raw, ScriptedModel, call, delta, say

SERVICE = "fuse.loop.v1.LoopService"
METADATA = (("authorization", f"Bearer {ALICE}"),)
TEXT = "a few words of an answer "
CHAT = "chat"
LOOPS, RATE = 50, 10
STREAMS_PER_CONNECTION = 250


def serve_model(pipe: Connection) -> None:
    """Runs one command, unless told to CHAT. Then answers, or sends so many deltas a second."""

    def endless(rate: float) -> Iterator[object]:
        time.sleep(random.random() / rate)
        while True:
            yield delta(content=TEXT)
            time.sleep(1 / rate)

    def respond(request: dict[str, Any]) -> object:
        last = request["messages"][-1]
        if last["content"] == CHAT:
            return say("done")
        if last["role"] == "user":
            return call("bash", command=f"echo {last['content']}")
        rate = float(last["content"])
        return Raw(endless(rate)) if rate else say("done")

    with ScriptedModel(record=False) as model:
        model.respond(respond)
        pipe.send(model.url)
        pipe.recv()


def serve_bare(pipe: Connection) -> None:
    """The baseline: grpc.aio sends the same messages, with no store, model or checks."""

    async def observe(request: bytes, context: object) -> Any:
        await asyncio.sleep(random.random() / RATE)
        for seq in range(1, 1 << 30):
            payload = b'{"text":"%s"}' % TEXT.encode()
            event = pb.Event(seq=seq, ts=Timestamp.now(), kind="model.delta", payload=payload)
            yield pb.ObserveEvent(event=event).to_binary()
            await asyncio.sleep(1 / RATE)

    async def serve() -> None:
        handlers = {"Observe": grpc.unary_stream_rpc_method_handler(observe)}
        server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(SERVICE, handlers)])
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        pipe.send(f"127.0.0.1:{port}")
        await server.wait_for_termination()

    asyncio.run(serve())


@contextmanager
def child(serve: Any) -> Iterator[str]:
    """In a process of its own, so that it does not hold up the client that keeps the time."""
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    process = spawn.Process(target=serve, args=(theirs,), daemon=True)
    process.start()
    try:
        yield ours.recv()
    finally:
        process.kill()


def connect(addr: str) -> grpc.aio.Channel:
    own = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    return grpc.aio.insecure_channel(addr, own)


def observe(channel: grpc.aio.Channel, loop_id: str) -> Any:
    method = channel.unary_stream(f"/{SERVICE}/Observe", None, pb.ObserveEvent.from_binary)
    return method(pb.ObserveRequest(loop_id=loop_id).to_binary(), metadata=METADATA)


async def start(addr: str, count: int, rate: float, every: int = 1) -> list[str]:
    """They stream, or with no rate have parked. One in `every` has run a command in its sandbox."""
    few = asyncio.Semaphore(4)

    async def one(channel: grpc.aio.Channel, task: str) -> str:
        request = pb.StartLoopRequest(task=task, interactive=True).to_binary()
        async with few:
            reply = await channel.unary_unary(f"/{SERVICE}/StartLoop")(request, metadata=METADATA)
            loop_id = pb.StartLoopResponse.from_binary(reply).loop_id
            async for message in (stream := observe(channel, loop_id)):
                kind = message.event.kind if message.event else ""
                assert kind != "error", message.event
                if kind == ("turn.end" if rate else "loop.parked"):
                    stream.cancel()
                    break
            return loop_id

    async with connect(addr) as channel:
        tasks = [CHAT if index % every else str(rate) for index in range(count)]
        return await asyncio.gather(*(one(channel, task) for task in tasks))


async def delays(addr: str, loop_ids: Sequence[str], seconds: float) -> list[list[float]]:
    """For each observer, the milliseconds from each live event's timestamp to its arrival."""
    channels = [connect(addr) for _ in range(0, len(loop_ids), STREAMS_PER_CONNECTION)]
    seen: list[list[float]] = [[] for _ in loop_ids]
    behind, began = set(range(len(loop_ids))), time.time()

    async def follow(index: int) -> None:
        last = 0
        async for message in observe(channels[index % len(channels)], loop_ids[index]):
            if (event := message.event) and event.ts:
                assert event.seq == last + 1, "an event was lost or repeated"
                last, stamp = event.seq, event.ts.to_nanos() / 1e9
                seen[index].append((time.time() - stamp) * 1000)
                if stamp > began:
                    behind.discard(index)

    async with asyncio.TaskGroup() as tasks:
        followers = [tasks.create_task(follow(index)) for index in range(len(loop_ids))]
        while behind:
            await asyncio.sleep(0.1)
        await asyncio.sleep(1)
        for each in seen:
            each.clear()
        await asyncio.sleep(seconds)
        for follower in followers:
            follower.cancel()
    for channel in channels:
        await channel.close()
    return seen


def percentile(seen: list[list[float]], nth: int) -> float:
    return statistics.quantiles([delay for each in seen for delay in each], n=100)[nth - 1]


def megabytes(server: Server) -> float:
    return psutil.Process(server.process.pid).memory_info().rss / 1e6


def sandboxes(server: Server) -> int:
    return len(psutil.Process(server.process.pid).children())


class Store:
    def __init__(self, name: str, model_url: str, postgres: Postgres | None) -> None:
        self.name, self._model_url, self._postgres = name, model_url, postgres

    @contextmanager
    def server(self) -> Iterator[Any]:
        with tempfile.TemporaryDirectory() as root, closing(Fuse(root, self._model_url)) as fuse:
            settings = {"auth": AUTH, "limits": {"requests_per_second": 100_000}}
            fuse.configure(loop_server=settings, daemon={"sleep_after": "1s"})
            dsn = self._postgres.new_database() if self._postgres else None
            server: Any = Server(fuse, {"FUSE_PG_DSN": dsn} if dsn else None)
            server.open_store = partial(open_store, fuse.fuse_home, dsn)
            yield server


async def delivery(store: Store, seconds: float) -> None:
    with child(serve_bare) as addr:
        bare = await delays(addr, ["bare"] * LOOPS, seconds)
    with store.server() as server:
        ours = await delays(server.addr, await start(server.addr, LOOPS, RATE), seconds)
    figure(
        f"{store.name}: p99 of commit to delivery, against bare grpc.aio",
        percentile(ours, 99) / percentile(bare, 99),
        at_most=5,
        detail=f"{percentile(ours, 99):.1f} and {percentile(bare, 99):.1f} ms; medians "
        f"{percentile(ours, 50):.1f} and {percentile(bare, 50):.1f} ms; "
        f"{sum(map(len, ours)) / seconds:.0f} events a second",
    )


async def capacity(store: Store, loops: int, seconds: float) -> None:
    with store.server() as server:
        seen = await delays(server.addr, await start(server.addr, loops, 1) * 5, seconds)
        figure(
            f"{store.name}: observers that keep up with {loops} active loops",
            sum(len(each) >= seconds * 0.8 - 1 for each in seen),
            "",
            at_least=loops * 5,
            detail=f"p99 {percentile(seen, 99):.0f} ms; {megabytes(server):.0f} MB; "
            f"{sandboxes(server)} sandbox processes",
        )


async def parked(store: Store, loops: int) -> None:
    async def park(count: int) -> float:
        await start(server.addr, count, 0, every=10)
        deadline = time.monotonic() + 30
        while sandboxes(server) and time.monotonic() < deadline:
            await asyncio.sleep(0.2)
        return megabytes(server)

    with store.server() as server:
        before = await park(1)
        added = await park(loops) - before
        name, detail = f"memory that {loops} parked loops add", "one in ten has run a command"
        figure(f"{store.name}: {name}", added, "MB", at_most=100, detail=detail)
        figure(f"{store.name}: sandbox processes that they hold", sandboxes(server), "", at_most=0)


async def replay(store: Store, most: int) -> None:
    async def measure(count: int) -> tuple[float, float]:
        options = {"remote": True, "answers": "unattended"}
        record = LoopRecord(os.urandom(8).hex(), "acme", "alice", "/", "", "", False, options)
        async with server.open_store() as (log, _):
            lease = await log.create_loop(record, 600)
            for _ in range(count // 1000):
                await log.append(lease, [Draft("model.delta", {"text": TEXT})] * 1000)
            await log.append(lease, [Draft("loop.finished", {"status": "done"})], status="done")
        began, peak = time.perf_counter(), 0.0
        async with connect(server.addr) as channel:
            async for message in observe(channel, record.id):
                if message.event.seq % 500 == 0:
                    peak = max(peak, megabytes(server))
        assert message.event.seq == count + 1
        return (time.perf_counter() - began) / count, peak

    with store.server() as server:
        assert server.addr
        await measure(1000)
        (short, low), (long, high) = await measure(most // 10), await measure(most)
    sizes = f"{most} events against {most // 10}"
    detail = f"{1 / long:.0f} events a second"
    figure(
        f"{store.name}: replay time per event, {sizes}", long / short, at_most=1.25, detail=detail
    )
    detail = f"{high:.0f} and {low:.0f} MB"
    figure(f"{store.name}: peak memory, {sizes}", high / low, at_most=1.1, detail=detail)


async def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.remote", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, in about a minute")
    parser.add_argument("--only", choices=["delivery", "capacity", "parked", "replay"])
    parser.add_argument("--store", choices=["sqlite", "postgresql"])
    options = parser.parse_args()
    seconds, scale = (3, 10) if options.quick else (10, 1)
    parts = {
        "delivery": partial(delivery, seconds=seconds),
        "capacity": partial(capacity, loops=200 // scale, seconds=seconds),
        "parked": partial(parked, loops=1000 // scale),
        "replay": partial(replay, most=100_000 // scale),
    }
    task = asyncio.current_task()
    assert task
    # Unwinding stops the servers.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    with child(serve_model) as url, Postgres() as postgres:
        for store in (Store("SQLite", url, None), Store("PostgreSQL", url, postgres)):
            for name, part in parts.items():
                if options.only in (None, name) and options.store in (None, store.name.lower()):
                    await part(store)


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except asyncio.CancelledError:
        sys.exit(128 + signal.SIGTERM)
