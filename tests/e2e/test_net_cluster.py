"""Several instances on one database, and the faults that they must survive."""

import random
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import psycopg
import pytest

import grpc
from tests.support.harness import PATIENCE, payloads, wait_for
from tests.support.net import AUTH, HANG, Server, follow_plan, plan, results, until
from tests.support.postgres import Postgres

WAIT_FOR_GO = "until test -e go; do sleep 0.05; done"
# Every write begins with its receipt.
STALL_OTHER_WRITERS = """
    SELECT pg_advisory_lock(7);
    CREATE FUNCTION fuse.stall() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NEW; END';
    CREATE TRIGGER stall BEFORE INSERT ON fuse.receipts
    FOR EACH ROW WHEN (NOT starts_with(NEW.writer, '{}')) EXECUTE FUNCTION fuse.stall()
"""
STALLED_WRITERS = (
    "SELECT pid FROM pg_locks WHERE (locktype, objid, granted) = ('advisory', 7, false)"
)


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


class Cluster:
    def __init__(self, fuse, dsn, lease_ttl):
        self.fuse, self.dsn, self.work = fuse, dsn, fuse.workspace
        self.env = {"FUSE_PG_DSN": dsn} if dsn else {}
        auth = [AUTH[0] | {"workspace": str(self.work)}]
        limits = {"requests_per_second": 10_000}
        fuse.configure(loop_server={"auth": auth, "lease_ttl": lease_ttl, "limits": limits})
        self.servers = [Server(fuse, self.env) for _ in range(2)]
        self.clients = [server.client() for server in self.servers]

    def ran(self):
        """The marks that commands left, one for each time that they ran."""
        marks = self.work / "marks"
        return marks.read_text().split() if marks.exists() else []

    def pause_owner(self):
        """False if that caught it inside a write, which would hold SQLite's one lock for good."""
        process = psutil.Process(self.servers[0].process.pid)
        process.suspend()
        wait_for(lambda: process.status() == psutil.STATUS_STOPPED)
        if not self.dsn:
            with closing(sqlite3.connect(self.fuse.fuse_home / "fuse.db", timeout=1)) as database:
                try:
                    database.execute("BEGIN IMMEDIATE")
                except sqlite3.OperationalError:
                    process.resume()
                    return False
        return True

    def check_marks(self, names, events):
        """A call that was cut short is reported, and may or may not have left its mark."""
        outcomes = zip(names, results(events), strict=True)
        whole = {name for name, text in outcomes if "interrupted" not in text.lower()}
        assert self.ran() == [name for name in names if name in whole or name in self.ran()]

    def check(self, events):
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
        begun = [call["id"] for call in payloads(events, "tool.call")]
        ended = [result["id"] for result in payloads(events, "tool.result")]
        assert len(set(ended)) == len(ended)
        assert set(begun) <= set(ended)
        assert events[-1]["payload"]["status"] == "done", events[-3:]
        self.fuse.run("audit", "verify", env=self.env)
        for server in self.servers:
            assert "Traceback" not in server.log(), server.log()


@pytest.fixture
def cluster(fuse, model, request):
    model.respond(follow_plan)

    def start(store="postgres", lease_ttl="2s"):
        dsn = request.getfixturevalue("postgres").new_database() if store == "postgres" else None
        return Cluster(fuse, dsn, lease_ttl)

    return start


def mark(name):
    return f"echo {name} >> marks"


def follow(clients, loop_id, chance=None):
    """Every event, reconnecting after each failure, and by `chance` after any event."""
    events, pick, deadline = [], chance or random.Random(0), time.monotonic() + PATIENCE
    while True:
        try:
            for event in pick.choice(clients).observe(loop_id, len(events)):
                events.append(event)
                if chance and chance.random() < 0.2:
                    break
            else:
                return events
        except grpc.RpcError as error:
            if error.code() is not grpc.StatusCode.UNAVAILABLE or time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def test_any_instance_serves_any_loop(cluster):
    two = cluster(lease_ttl="10m")
    owner, other = two.clients
    loop_id = owner.start(plan(mark("one")), interactive=True, approvals=True)
    events = other.observe(loop_id)
    ask = {"ask_id": until(events, "permission.decision", waiting=True)["payload"]["ask_id"]}
    assert (
        other.refusal("AnswerApproval", loop_id=loop_id, answer="y", **ask)[0] == "INVALID_ARGUMENT"
    )
    other.call("AnswerApproval", loop_id=loop_id, answer="once", **ask)
    until(events, "loop.parked", status="done")
    other.call("Send", loop_id=loop_id, input=plan(HANG))
    until(events, "model.call.start")
    other.call("CancelLoop", loop_id=loop_id)
    assert list(events)[-1]["payload"]["status"] == "cancelled"

    wait_for(lambda: other.status(loop_id) == "cancelled")
    other.call("Send", loop_id=loop_id, input="a NUL \0 too")
    until(owner.observe(loop_id), "loop.parked", content="you said a NUL \0 too")
    assert two.ran() == ["one"]
    assert [d.verdict for d in other.call("ListDecisions").decisions] == ["ask", "allow"]
    assert other.refusal("Observe", loop_id="\0")[0] == "NOT_FOUND"
    assert other.call("ListLoops", id_prefix="\0").loops == []
    assert other.start("\0 in the title")

    with psycopg.connect(two.dsn, autocommit=True) as administrator:
        administrator.execute("DELETE FROM fuse.events WHERE seq = 2")
    stream = Server(two.fuse, two.env).client().call("Observe", loop_id=loop_id)
    heads = [next(stream) for _ in range(3)]
    assert [(head.event.seq, head.gap) for head in heads] == [(1, False), (3, True), (4, False)]


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_kill_9_mid_turn_loses_nothing_and_repeats_no_tool(cluster, store):
    two = cluster(store)
    owner, other = two.clients
    loop_id = owner.start(plan(mark("one"), f"{mark('two')}; {WAIT_FOR_GO}", mark("three")))
    wait_for(lambda: two.ran() == ["one", "two"])
    with ThreadPoolExecutor() as pool:
        observed = pool.submit(follow, two.clients, loop_id)
        two.servers[0].process.kill()
        events = observed.result()
    assert two.ran() == ["one", "two", "three"]
    assert "may have run" in results(events)[1]
    assert events == list(other.observe(loop_id))
    two.check(events)


def test_input_sent_to_a_dead_owner_is_delivered(cluster):
    two = cluster()
    owner, other = two.clients
    loop_id = owner.start("hello", interactive=True)
    until(owner.observe(loop_id), "loop.parked")
    two.servers[0].process.kill()
    other.call("Send", loop_id=loop_id, input=plan(mark("sent")))
    wait_for(lambda: two.ran() == ["sent"])


def test_a_cancel_sent_to_a_dead_owner_ends_the_loop(cluster):
    two = cluster(lease_ttl="4s")
    owner, other = two.clients
    loop_id = owner.start("hello", interactive=True)
    until(owner.observe(loop_id), "loop.parked")
    assert other.status(loop_id) == "parked"
    two.servers[0].process.kill()
    other.call("CancelLoop", loop_id=loop_id)
    assert list(other.observe(loop_id))[-1]["payload"]["status"] == "cancelled"


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_a_paused_owner_is_fenced(cluster, model, store):
    two, asked, paused = cluster(store), threading.Event(), threading.Event()

    def stale_reply(request):
        asked.set()
        paused.wait(PATIENCE)
        return follow_plan({"messages": [{"role": "user", "content": plan(mark("stale"))}]})

    model.script(follow_plan, stale_reply)
    (owner, other), process = two.clients, two.servers[0].process
    loop_id = owner.start(plan(mark("one"), mark("two")))
    assert asked.wait(PATIENCE)
    wait_for(two.pause_owner)
    paused.set()
    events = follow([other], loop_id)
    # It wakes with a tool call waiting in its socket, and must neither record nor run it.
    process.send_signal(signal.SIGCONT)
    assert follow([owner], loop_id) == events
    process.terminate()
    assert process.wait(PATIENCE) == 0
    assert two.ran() == ["one", "two"]
    assert list(other.observe(loop_id)) == events
    assert len(other.call("ListDecisions").decisions) == 4
    two.check(events)


def test_a_former_owner_leaves_the_scratch_directory_to_the_new_one(cluster):
    two = cluster()
    (owner, other), process = two.clients, two.servers[0].process
    keep = f'echo kept > "$FUSE_SCRATCH/note"; {mark("two")}; {WAIT_FOR_GO}'
    steps = (f"{mark('one')}; {WAIT_FOR_GO}", keep, 'cat "$FUSE_SCRATCH/note"')
    loop_id = owner.start(plan(*steps))
    wait_for(lambda: two.ran() == ["one"])
    wait_for(two.pause_owner)
    with ThreadPoolExecutor() as pool:
        observed = pool.submit(follow, [other], loop_id)
        wait_for(lambda: two.ran() == ["one", "two"])
        process.send_signal(signal.SIGCONT)
        process.terminate()
        assert process.wait(PATIENCE) == 0
        (two.work / "go").touch()
        events = observed.result()
    assert results(events)[2] == "kept\n"
    assert not list((two.fuse.fuse_home / "tmp").iterdir())
    two.check(events)


def test_a_late_takeover_does_not_reopen_a_loop_that_has_finished(cluster):
    two = cluster()
    (owner, other), process = two.clients, two.servers[0].process
    loop_id = owner.start(plan(f"{mark('one')}; {WAIT_FOR_GO}"))
    wait_for(lambda: two.ran() == ["one"])
    with ThreadPoolExecutor() as pool, psycopg.connect(two.dsn, autocommit=True) as database:
        (holder,) = database.execute("SELECT holder FROM fuse.loops").fetchone()
        database.execute(STALL_OTHER_WRITERS.format(holder))
        wait_for(two.pause_owner)
        observed = pool.submit(follow, [other], loop_id)
        wait_for(lambda: database.execute(STALLED_WRITERS).fetchall())
        process.send_signal(signal.SIGCONT)
        (two.work / "go").touch()
        events = follow([owner], loop_id)
        wait_for(lambda: database.execute("SELECT holder = '' FROM fuse.loops").fetchone()[0])
        database.execute("SELECT pg_advisory_unlock(7)")
        assert observed.result() == events
    assert other.status(loop_id) == "done"
    two.check(events)


@pytest.mark.parametrize("lease_ttl", ["10m", "1s"])
def test_a_database_restart_loses_nothing_and_repeats_no_tool(cluster, postgres, lease_ttl):
    two = cluster(lease_ttl=lease_ttl)
    loop_id = two.clients[0].start(plan(f"{mark('one')}; {WAIT_FOR_GO}; touch ended", mark("two")))
    wait_for(lambda: two.ran() == ["one"])
    with ThreadPoolExecutor() as pool:
        observers = [pool.submit(follow, [client], loop_id) for client in two.clients]
        postgres.stop("immediate")
        short_lease_ends = time.time() + (lease_ttl == "1s")
        try:
            # The tool's result has nowhere to go.
            (two.work / "go").touch()
            wait_for(lambda: (two.work / "ended").exists() and time.time() > short_lease_ends)
        finally:
            postgres.start()
        first, second = (observer.result() for observer in observers)
    assert first == second
    if lease_ttl == "10m":
        assert results(first) == ["[No output.]"] * 2
    # The short lease runs out meanwhile, so the other instance may take over at any step.
    two.check_marks(["one", "two"], first)
    two.check(first)


def test_observers_that_reconnect_at_random_see_one_log(cluster):
    two, names = cluster(), [f"step-{number}" for number in range(12)]
    loop_id = two.clients[0].start(plan(*map(mark, names)))
    with ThreadPoolExecutor(6) as pool:
        observers = [pool.submit(follow, two.clients, loop_id, random.Random(n)) for n in range(6)]
        wait_for(lambda: len(two.ran()) >= 6)
        two.servers[0].process.kill()
        logs = [observer.result() for observer in observers]
    assert logs == [list(two.clients[1].observe(loop_id))] * 6
    two.check_marks(names, logs[0])
    two.check(logs[0])
