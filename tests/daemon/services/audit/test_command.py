import json

import anyio
import pytest
from msgspec.structs import asdict

from fuse_daemon.__main__ import main
from fuse_policy.types import Place
from tests.support.stores import TTL, Site, entry, loop


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("FUSE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("FUSE_PG_DSN", raising=False)
    return tmp_path / "home"


@pytest.fixture
def audit(home, capsys):
    def run(*arguments, code=0):
        try:
            status = main(["audit", *map(str, arguments)])
        except SystemExit as stop:
            status = stop.code
        output = capsys.readouterr()
        assert status == code, output.err
        return output.err if code else output.out

    return run


@pytest.fixture
def record(home, tmp_path):
    (tmp_path / "src").mkdir()
    place = Place(*map(str, (tmp_path / "src", tmp_path, home, tmp_path / "scratch")), "/usr/bin")

    async def write(changes):
        async with Site(home).open() as (store, log):
            lease = await store.create_loop(loop(store.instance), TTL)
            for change in changes:
                seq = await log.record(lease, entry(place=asdict(place), **change))
            await log.record_outcome(seq, "success", 0.25)

    return lambda *changes: anyio.run(write, changes)


def bash(command, **changes):
    return {"args": {"command": command}, **changes}


def objects(output):
    return [json.loads(line) for line in output.splitlines()]


def test_an_empty_log_lists_nothing_and_verifies(audit, tmp_path):
    assert audit("list") == audit("list", "--json") == ""
    assert "intact: 0 records" in audit("verify")
    (tmp_path / "export").write_text(audit("export"))
    assert "intact: 0 records" in audit("verify", tmp_path / "export")
    assert "no audit record 7" in audit("show", 7, code=1)


def test_the_table_has_the_latest_and_json_has_all(audit, record):
    record(*[bash(f"echo {number}") for number in range(59)], bash("make", verdict="deny"))
    table = audit("list").splitlines()
    assert len(table) == 51
    assert table[-1].split()[3:] == ["one", "deny", "safelist", "policy", "success", "bash", "make"]
    assert [found["seq"] for found in objects(audit("list", "--json"))] == list(range(1, 61))
    filters = ("-verdict", "DENY", "--loop", "on", "--since", "1d", "--until", "2999-01-01")
    assert objects(audit("list", "-json", *filters)) == objects(audit("show", 60, "--json"))
    assert audit("list", "--until", "2h") == ""
    assert "reason:       only reads" in audit("show", 60)


def test_recorded_text_cannot_drive_the_terminal(audit, record):
    hostile = "a\x1b[2J\n\r\u202e\x9b\udc80"
    record(bash(hostile, tool=hostile, reason=hostile, loop_id=hostile))
    assert len(audit("list").splitlines()) == 2
    for arguments in (["list"], ["list", "--json"], ["show", 1], ["export"]):
        assert audit(*arguments).replace("\n", "").isprintable()


def test_the_table_marks_what_ran_outside_the_sandbox(audit, record):
    record({"tool": "bash", "args": {"command": "x" * 200, "unsandboxed": True}}, bash("ls"))
    outside, inside = audit("list").splitlines()[1:]
    assert "[unsandboxed] bash xxx" in outside
    assert "unsandboxed" not in inside


def test_another_machines_prune_counts_only_once_its_key_is_trusted(
    audit, home, postgres, tmp_path, monkeypatch
):
    monkeypatch.setenv("FUSE_PG_DSN", dsn := postgres.new_database())

    async def write():
        async with Site(home, dsn).open() as (store, log):
            await log.record(await store.create_loop(loop(store.instance), TTL), entry())

    anyio.run(write)
    with monkeypatch.context() as there:
        there.setenv("FUSE_HOME", str(tmp_path / "there"))
        audit("prune", "--before", "2999-01-01")
        key = audit("verify").split()[-1]
    assert f"pruned with key {key}" in audit("verify", code=1)
    (export := tmp_path / "export").write_text(audit("export"))
    assert key in audit("verify", export, code=1)
    assert "nothing was pruned" in audit("prune", "--before", "2999-01-01", code=1)

    assert "64 hex digits" in audit("trust", "../x", code=1)
    audit("trust", key.upper())
    assert "up to 1 were pruned" in audit("verify")
    audit("verify", export)
    export.write_text(audit("export"))
    audit("trust", key, "--revoke")
    audit("verify", code=1)
    audit("verify", export)


def test_an_export_verifies_anywhere_and_however_it_was_saved(audit, record, tmp_path, monkeypatch):
    record(bash("ls é"), bash("pwd"))
    key, text, file = audit("verify").split()[-1], audit("export"), tmp_path / "export"
    respaced = "\r\n".join(json.dumps(line, ensure_ascii=False) for line in objects(text))
    file.write_text(f"\ufeff{respaced}\r\n\r\n")
    assert audit("verify", file).endswith(f"signed by key {key}.\n")
    monkeypatch.setenv("FUSE_HOME", str(tmp_path / "elsewhere"))
    assert "not this machine's" in audit("verify", file)
    assert "not this machine's" not in audit("verify", file, "--key", key)
    assert "Do not trust it" in audit("verify", file, "--key", "00", code=1)
    file.write_text(text.replace("pwd", "id"))
    assert "record 2 was edited" in audit("verify", file, code=1)
    assert "cannot read" in audit("verify", tmp_path / "missing", code=1)


@pytest.mark.parametrize("stored", ["junk", "[]", "{}", "\x01x", b"\xff"])
def test_a_damaged_record_is_an_error_in_every_command(audit, record, home, stored):
    record(bash("ls"))
    Site(home).sql("UPDATE audit SET record = ? WHERE seq = 1", stored)
    for arguments in (["verify"], ["list"], ["show", 1]):
        assert "record 1 " in audit(*arguments, code=1)


@pytest.mark.parametrize("date", ["yesterday", "01/02/2026", "2026", "20260101", "2026-13-01", ""])
def test_an_unclear_date_prunes_nothing(audit, record, date):
    record(bash("ls"))
    assert "is no date" in audit("prune", "--before", date, code=2)
    assert "intact: 2 records" in audit("verify")


def test_prune_says_what_went(audit, record):
    record(bash("ls"))
    assert audit("prune", "--before", "30d") == "Pruned 0 records.\n"
    assert audit("prune", "--before", "2999-01-01T00:00Z") == "Pruned 2 records.\n"
    assert "Records up to 2 were pruned" in audit("verify")


def test_replay_compares_the_policy_with_the_policy(audit, record, tmp_path):
    record(
        bash("ls"),
        bash("make", verdict="ask", layer="smart_config"),
        bash("make", layer="human", decided_by="human", answers=2),
        bash("npm test", layer="classifier", classifier={"verdict": "allow"}),
        bash("npm test", layer="cache"),
        {"tool": "mcp:gone/tool", "verdict": "deny", "layer": "mediation"},
    )
    config = tmp_path / "new.yml"
    config.write_text("")
    assert audit("replay", "--config", config) == ""
    config.write_text(
        "permissions: {always_prompt: ['bash:ls']}\n"
        f"projects: {{'{tmp_path}/src': {{permissions: {{auto_approve: ['bash:make']}}}}}}\n"
    )
    changes = objects(audit("replay", "--config", config, "--json"))
    assert [(c["seq"], c["replay"]["was"], c["replay"]["verdict"]) for c in changes] == [
        (1, "allow", "ask"),
        (2, "ask", "allow"),
    ]
    assert "allow -> ask    bash ls" in audit("replay", "--config", config)
    assert "does not exist" in audit("replay", "--config", tmp_path / "missing.yml", code=1)


def test_replay_gives_a_remote_principal_none_of_the_operators_grants(audit, record, tmp_path):
    write = {"tool": "write_file", "args": {"path": "/srv/out/x", "content": ""}, "verdict": "ask"}
    callers = [("_default", "local"), ("acme", "ada"), ("_default", "ada"), ("_default", "")]
    record(*(write | {"binding": "net", "tenant": t, "subject": s} for t, s in callers))
    config = tmp_path / "new.yml"
    config.write_text("permissions: {mode: auto, auto: {write_roots: [/srv/out]}}\n")
    assert [c["seq"] for c in objects(audit("replay", "--config", config, "--json"))] == [1]
