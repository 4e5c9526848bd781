import os
import socket
import stat
import subprocess
import sys

import pytest

from fuse_client.daemon.connection import dial
from fuse_client.errors import ClientError
from fuse_proto.local import SocketAddress, socket_path
from tests.support.harness import FUSE, GATEWAY_KEY, is_gone, wait_for
from tests.support.scripted_model import say


def test_the_daemon_inherits_no_key_descriptor_or_directory(fuse, tmp_path):
    (fuse.workspace / "fuse_daemon.py").write_text("raise SystemExit('planted')")
    with open(tmp_path / "inherited", "w") as inherited:
        secrets = {"OPENAI_API_KEY": "sk-other", "PYTHONPATH": str(tmp_path)}
        fuse.run("daemon", "start", env=secrets, pass_fds=[inherited.fileno()])
    daemon = fuse.daemon()
    try:
        environment, directory, files = daemon.environ(), daemon.cwd(), daemon.open_files()
    finally:
        fuse.run("daemon", "stop")
    assert set(environment) == {"HOME", "FUSE_HOME", "PATH", "LANG"}
    assert GATEWAY_KEY not in str(environment)
    assert directory == "/"
    assert inherited.name not in [file.path for file in files]
    assert stat.S_IMODE((fuse.fuse_home / "daemon.log").stat().st_mode) == 0o600
    assert is_gone(daemon)
    assert fuse.run("daemon", "status", "--json", code=1).stdout == ""


def test_many_clients_start_one_daemon_over_a_stale_socket(fuse):
    fuse.run("daemon", "start")
    killed = fuse.daemon()
    killed.kill()
    wait_for(lambda: is_gone(killed))
    clients = [fuse.spawn("daemon", "start", "--json") for _ in range(20)]
    statuses = {client.communicate(timeout=90)[0] for client in clients}
    assert [client.returncode for client in clients] == [0] * 20
    assert len(statuses) == 1


def test_a_daemon_that_cannot_start_says_why(fuse):
    (fuse.fuse_home / "config.yml").write_text("max_turns: many\n")
    complaint = fuse.run("daemon", "start", code=1).stderr
    assert "config.yml:1" in complaint
    assert complaint.count("fuse: ") == 1


def test_a_daemon_of_another_version_is_replaced(fuse, model):
    older = (
        "import fuse_proto; fuse_proto.__version__ = '0.0.1'\n"
        "from fuse_daemon.__main__ import main; main(['daemon', 'run'])"
    )
    with subprocess.Popen([sys.executable, "-c", older], env=fuse.env) as outdated:
        try:
            wait_for(fuse.daemon)
            model.script(say("fresh"))
            assert fuse.run("hello").stdout == "fresh\n"
            assert outdated.wait(60) == 0
        finally:
            outdated.kill()


def test_nothing_is_sent_to_another_users_socket(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSE_HOME", str(tmp_path))
    (tmp_path / "run").mkdir()
    with socket.socket(socket.AF_UNIX) as listener:
        with SocketAddress(socket_path(str(tmp_path))) as address:
            listener.bind(address)
        listener.listen()
        someone_else = os.geteuid() + 1
        monkeypatch.setattr(os, "geteuid", lambda: someone_else)
        with pytest.raises(ClientError, match="another user"):
            dial()
        with listener.accept()[0] as accepted:
            assert accepted.recv(1) == b""


def test_the_daemon_is_started_before_the_slow_imports():
    code = "import sys, fuse_client.main, fuse_client.commands.task; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "fuse_client.daemon.launcher" in loaded
    assert not {"json", "re", "socket", "subprocess"} & set(loaded)


def test_a_client_without_standard_streams_can_start_the_daemon(fuse):
    subprocess.run(["sh", "-c", '"$0" daemon start <&- 2>&-', FUSE], env=fuse.env, check=True)
    assert fuse.daemon()
    assert "is serving" in fuse.log()
