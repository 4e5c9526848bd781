"""A stdio server has what its entry grants, and nothing else."""

import json
import os
import shutil
import sys
import venv
from pathlib import Path

import pytest
from starlette.responses import PlainTextResponse

from fuse_daemon.features.mcp.log import read_log
from fuse_daemon.features.mcp.owner import server_folder
from tests.support.mcp import PATIENT, SCRIPT, attached, eventually, serve, stdio

pytestmark = pytest.mark.anyio


def plant(path, text="dummy"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return str(path)


async def test_a_server_sees_only_the_paths_that_it_is_granted(tmp_path):
    hidden = [plant(tmp_path / name) for name in ("home/.ssh/id", "project/a", "home/.fuse/a")]
    readable, writable = plant(tmp_path / "docs/a"), plant(tmp_path / "notes/a")
    grants = {"read_roots": [str(tmp_path / "docs")], "write_roots": [str(tmp_path / "notes")]}
    async with attached(tmp_path, stdio(sandbox=grants)) as mcp:
        for path in hidden:
            assert "No such file" in (await mcp.call("s/read", path=path)).text
        assert (await mcp.call("s/read", path=readable)).text == "dummy"
        assert "Read-only" in (await mcp.call("s/write", path=readable)).text
        assert not (await mcp.call("s/write", path=writable)).is_error
    assert (tmp_path / "notes/a").read_text() == "written"


async def test_a_grant_of_the_home_leaves_out_fuses_own_folder(tmp_path):
    own, note = plant(tmp_path / "home/.fuse/config.yml"), plant(tmp_path / "home/note")
    async with attached(tmp_path, stdio(sandbox={"write_roots": [str(tmp_path / "home")]})) as mcp:
        assert (await mcp.call("s/read", path=note)).text == "dummy"
        assert (await mcp.call("s/read", path=own)).is_error
        assert (await mcp.call("s/write", path=own)).is_error


@pytest.mark.parametrize("enabled", [True, False])
async def test_a_server_gets_only_the_variables_that_it_is_granted(tmp_path, enabled):
    environment = {"MINE": "tok-0123456789", "REGION": "north", "OTHER_KEY": "other-0123456789"}
    entry = stdio(
        env={"SERVICE_TOKEN": "${MINE}", "PRICE": "$5"},
        sandbox={"enabled": enabled, "pass_env": ["REGION"]},
    )
    file = plant(tmp_path / "elsewhere/a")
    async with attached(tmp_path, entry, environment=environment) as mcp:
        given = json.loads((await mcp.call("s/environment")).text)
        assert (given["SERVICE_TOKEN"], given["PRICE"]) == ("[redacted]", "$5")
        assert given["REGION"] == "north"
        assert not {"MINE", "OTHER_KEY"} & set(given)
        assert (await mcp.call("s/read", path=file)).is_error == enabled
        await mcp.call("s/spill")
        folder = server_folder(tmp_path / "home/.fuse", "s")
        await eventually(lambda: read_log(folder)[-1].endswith("stderr: token is [redacted]"))


async def test_a_server_reaches_only_the_hosts_that_it_is_granted(tmp_path):
    with serve(PlainTextResponse("hello")) as granted, serve(PlainTextResponse("no")) as other:
        network = {"allow": [granted.removeprefix("http://")]}
        async with attached(tmp_path, stdio(sandbox={"network": network}), stdio("t")) as mcp:
            assert (await mcp.call("s/fetch", url=granted)).text == "hello"
            refusal = (await mcp.call("s/fetch", url=other)).text
            assert "403" in refusal
            assert f"blocked {other.removeprefix('http://')}" in refusal
            assert (await mcp.call("s/echo")).text == "{}"
            assert "403" in (await mcp.call("t/fetch", url=granted)).text
    assert any("blocked" in line for line in read_log(server_folder(tmp_path / "home/.fuse", "s")))


async def test_a_program_planted_in_the_workspace_is_not_started(tmp_path):
    plant(tmp_path / "project/bin/notes-server", "#!/bin/sh\n")
    (tmp_path / "project/bin/notes-server").chmod(0o755)
    entry = {"name": "s", "command": ["notes-server"]} | PATIENT
    async with attached(tmp_path, entry, environment={"PATH": f"{tmp_path}/project/bin:."}) as mcp:
        assert "There is no program notes-server" in mcp.notices[0]


async def test_a_grant_that_links_out_of_the_workspace_is_refused(tmp_path):
    plant(tmp_path / "home/.ssh/id")
    plant(tmp_path / "project/a")
    (tmp_path / "project/docs").symlink_to(tmp_path / "home/.ssh")
    entry = stdio(sandbox={"read_roots": [str(tmp_path / "project/docs")]})
    async with attached(tmp_path, entry) as mcp:
        assert "links out of the workspace" in mcp.notices[0]


@pytest.mark.parametrize("python", ["linked", "copied", "installed elsewhere"])
async def test_a_virtualenvs_program_needs_no_grant_even_through_a_link(tmp_path, python):
    folder = tmp_path / "server"
    venv.create(folder, symlinks=python != "copied")
    if python == "installed elsewhere":
        own = Path(plant(tmp_path / "python/bin/python3"))
        shutil.copy(os.path.realpath(sys.executable), own)
        library = Path(os.__file__).parent
        plant(tmp_path / "python/lib" / library.name / "os.py", Path(os.__file__).read_text())
        (folder / "bin/python").unlink()
        (folder / "bin/python").symlink_to(own)
    shutil.copy(SCRIPT, next(folder.glob("lib/*/site-packages")) / "notes.py")
    Path(plant(folder / "bin/notes", f"#!{folder}/bin/python\nimport notes")).chmod(0o755)
    (tmp_path / "notes").symlink_to(folder / "bin/notes")
    beside, private = plant(folder / ".env"), plant(tmp_path / "private/a")
    (folder / "share").symlink_to(tmp_path / "private")
    async with attached(tmp_path, {"name": "s", "command": [f"{tmp_path}/notes"]} | PATIENT) as mcp:
        assert mcp.notices == []
        for path in (beside, private, f"{folder}/share/a"):
            assert "No such file" in (await mcp.call("s/read", path=path)).text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["{0}/code/main.py"], "add {0}/code to its `sandbox.read_roots`"),
        (["{0}/code/link.py"], "hides {0}/code/link.py. Add that to its `sandbox.read_roots`"),
        (["{0}/code/typo.py"], "There is no file {0}/code/typo.py."),
        (["main.py"], "write main.py as an absolute path"),
        ([SCRIPT, "good", "{0}/code"], "with a warning. Its sandbox hides {0}/code. "),
        ([SCRIPT, "good", "--db={0}/code/new.db", "/mcp"], "Its sandbox hides {0}/code. "),
    ],
)
async def test_a_missing_grant_is_named(tmp_path, arguments, words):
    plant(tmp_path / "code/main.py", "import helper")
    (tmp_path / "code/link.py").symlink_to(plant(tmp_path / "code/helper.py", ""))
    command = [sys.executable, "-S", *(word.format(tmp_path) for word in arguments)]
    async with attached(tmp_path, {"name": "s", "command": command} | PATIENT) as mcp:
        assert words.format(tmp_path) in mcp.notices[0]


async def test_uvx_gets_a_folder_of_tools_that_it_can_write_to(tmp_path):
    plant(tmp_path / "home/.local/share/uv/tools/.lock")
    async with attached(tmp_path, stdio()) as mcp:
        folder = Path(json.loads((await mcp.call("s/environment")).text)["UV_TOOL_DIR"])
        assert not (await mcp.call("s/write", path=str(folder))).is_error


async def test_a_server_that_may_have_half_a_download_is_told_its_cache(tmp_path):
    cache = server_folder(tmp_path / "home/.fuse", "s") / "cache/local"
    plant(cache / "npm/half")
    entry = stdio("s", "crash", sandbox={"network": {"allow": ["packages.invalid"]}})
    async with attached(tmp_path, entry) as mcp:
        assert f"delete {cache}." in mcp.notices[0]
