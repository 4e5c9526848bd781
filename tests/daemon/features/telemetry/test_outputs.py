"""Collectors and disks, well and unwell."""

import json
import os
import socket
import subprocess
import sys
import threading

import pytest

from fuse_daemon.core.errors import FuseError
from fuse_daemon.features.telemetry.export_queue import ExportQueue
from tests.support.harness import wait_for
from tests.support.telemetry import Receiver, log_lines, total
from tests.support.telemetry_rig import open_rig

protocols = pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])


def dropped(rig, signal, reason):
    return total(rig.page(), "observability_dropped_total", signal=signal, reason=reason)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    key, cert = (tmp_path_factory.mktemp("tls") / name for name in ("key", "cert"))
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    return key, cert


@protocols
def test_spans_go_over_tls_with_their_headers_to_a_trusted_collector_only(
    protocol, certificate, monkeypatch
):
    with Receiver(protocol, certificate) as receiver:
        traces = receiver.settings(headers={"X-Key": "collector key"})
        with open_rig(traces=traces) as rig:
            rig.turn()
            wait_for(lambda: dropped(rig, "traces", "unavailable"))
        assert receiver.requests == []

        monkeypatch.setenv("SSL_CERT_FILE", str(certificate[1]))
        with open_rig(traces=traces, instance_id="one") as rig:
            rig.turn()
            [tool] = receiver.wait("tool.execute")
    assert tool.attributes["tool"] == "bash"
    assert receiver.headers[0]["x-key"] == "collector key"
    resource = receiver.requests[0].resource_spans[0].resource.attributes
    assert {"fuse", "one"} <= {attribute.value.string_value for attribute in resource}


@protocols
def test_spans_go_through_no_proxy(protocol, monkeypatch):
    with Receiver(protocol) as receiver, Receiver("http/protobuf") as proxy:
        for name in ("http_proxy", "https_proxy", "grpc_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.port}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        with open_rig(traces=receiver.settings()) as rig:
            rig.turn()
            assert receiver.wait("tool.execute")
    assert proxy.requests == []


@protocols
def test_what_waits_is_sent_at_shutdown(protocol):
    with Receiver(protocol) as receiver:
        with open_rig(traces=receiver.settings(batch_timeout="1h")) as rig:
            rig.turn()
        assert receiver.wait("loop.turn")


@protocols
def test_a_dead_collector_costs_spans_which_are_counted(protocol):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"127.0.0.1:{closed.getsockname()[1]}"
        traces = {"enabled": True, "insecure": True, "batch_timeout": "10ms"}
        with open_rig(traces=traces | {"endpoint": endpoint, "protocol": protocol}) as rig:
            rig.turn()
            # A turn, an attempt and a tool call, and each write after the first.
            wait_for(lambda: dropped(rig, "traces", "unavailable") == 3 + 6)
            assert total(rig.page(), "observability_export_errors_total", signal="traces") >= 1


@protocols
def test_a_stuck_collector_fills_the_queue_and_export_recovers(protocol):
    with Receiver(protocol) as receiver:
        receiver.flowing.clear()
        with open_rig(traces=receiver.settings(queue_size=16, export_timeout="300ms")) as rig:
            for _ in range(50):
                rig.turn()
            assert dropped(rig, "traces", "queue_full") > 0
            wait_for(lambda: dropped(rig, "traces", "timeout"))
            receiver.flowing.set()
            wait_for(lambda: rig.turn("grep") or receiver.spans("tool.execute", tool="grep"))


@protocols
def test_spans_that_the_collector_rejects_are_counted(protocol):
    with Receiver(protocol) as receiver, open_rig(traces=receiver.settings()) as rig:
        receiver.reject = 1
        rig.turn()
        assert wait_for(lambda: dropped(rig, "traces", "rejected"))


def test_a_backlog_loses_nothing_uncounted_and_keeps_the_order():
    sent = []
    backlog = ExportQueue("logs", sent.extend, 64, 8, 0.001)
    for number in range(20_000):
        backlog.put(number)
    wait_for(lambda: len(sent) + backlog.dropped["queue_full"] == 20_000)
    assert sent == sorted(set(sent))
    assert backlog.close(60)


def test_a_stuck_output_does_not_hold_up_the_shutdown_which_says_what_is_lost(caplog):
    release, taken = threading.Event(), []
    backlog = ExportQueue("logs", lambda batch: taken.extend(batch) or release.wait(), 8, 1, 0)
    for number in range(3):
        backlog.put(number)
    wait_for(lambda: taken)
    assert not backlog.close(0.01)
    assert "could not export logs before the exit; 3 dropped" in caplog.text
    release.set()
    assert backlog.close(60)
    assert taken == [0]


def test_a_log_that_nobody_reads_drops_lines_and_blocks_nothing(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with open_rig(logging={"enabled": True, "file": str(pipe), "level": "debug"}) as rig:
        for _ in range(3000):
            rig.turn()
        assert dropped(rig, "logs", "queue_full") > 0
        os.close(reader)


def test_a_full_disk_tears_one_line_and_counts_the_lost(tmp_path):
    program = """
import resource, sys
from tests.support.harness import wait_for
from tests.support.telemetry_rig import open_rig
with open_rig(logging={"enabled": True, "file": sys.argv[1]}) as rig:
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, -1))
    rig.turn()
    wait_for(lambda: rig.signals.logs.backlog.dropped["write_failed"] == 2, 30)
    resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    rig.turn()
"""
    root = os.path.dirname(os.path.dirname(sys.modules["tests.support.harness"].__file__))
    command = [sys.executable, "-c", program, tmp_path / "log"]
    subprocess.run(command, cwd=os.path.dirname(root), check=True, capture_output=True)
    whole, torn, *later = (tmp_path / "log").read_text().splitlines()
    assert not torn.endswith("}")
    names = [json.loads(line)["event_name"] for line in (whole, *later)]
    assert names == ["model.call.end", "model.call.end", "permission.decision", "tool.result"]


def test_a_log_that_cannot_be_opened_again_goes_on_as_it_was(tmp_path):
    with open_rig(logging={"enabled": True, "file": str(tmp_path / "log")}) as rig:
        logs = rig.signals.logs
        with pytest.raises(FuseError, match="Create its directory"):
            logs.reopen(logs.settings.model_copy(update={"file": str(tmp_path / "no/log")}))
        rig.turn()
    assert len(log_lines(tmp_path / "log")) == 3
    assert (tmp_path / "log").stat().st_mode & 0o777 == 0o600
