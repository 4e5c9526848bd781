import json
import re
from contextlib import suppress

import anyio
import psutil
import pytest

from tests.support.workspace import SECRET, until

pytestmark = pytest.mark.anyio


def running(marker):
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found += [process] if process.cmdline() == marker else []
    return found


async def test_each_call_is_a_fresh_shell_in_the_workspace(project, loop):
    await loop.ok("mkdir sub; cd sub; export KEPT=1; echo kept > /tmp/file")
    assert await loop.ok('echo "$PWD [$KEPT]"; cat /tmp/file -') == f"{project.path} []\nkept\n"
    assert await loop.ok("pwd", working_dir="sub") == f"{project.path}/sub\n"
    assert await loop.ok("yes | head -1") == "y\n"
    assert [start["outcome"] for start in project.payloads("sandbox.start")] == ["success"]


async def test_a_failure_gives_both_streams_and_the_exit_code(loop):
    result = await loop.call("bash", command=r"echo out; printf 'e\xffr\0' >&2; exit 3")
    assert result.text == "out\ne\ufffdr\ufffd\n[Exit code 3.]"
    assert (result.outcome, result.details) == ("error", {"exit_code": 3})


@pytest.mark.parametrize(
    ("args", "advice"),
    [
        ({}, "command: Field required"),
        ({"command": " "}, "give a command"),
        ({"command": "a\0b"}, "no NUL"),
        ({"command": "echo \ud800"}, "Unicode"),
        ({"command": "x" * 200_000}, "use write_file"),
        ({"command": "true", "timeout_seconds": "soon"}, "timeout_seconds"),
        ({"command": "true", "working_dir": "absent"}, "Set working_dir"),
    ],
)
async def test_bad_arguments_name_the_fix(loop, args, advice):
    result = await loop.call("bash", **args)
    assert result.is_error
    assert advice.lower() in result.text.lower()


async def test_long_output_is_capped_and_the_rest_can_be_read(loop):
    text = await loop.ok("seq 100000")
    assert len(text) < 31_000
    assert text.startswith("1\n2\n")
    assert text.endswith("99999\n100000\n")
    log = re.search(r"All output is in (\S+)\]", text)[1]
    middle = await loop.call("read_file", path=log, start_line=50_000, end_line=50_000)
    assert middle.text.startswith("50000\t50000\n")


async def test_a_gigabyte_of_output_fills_neither_memory_nor_disk(project, loop):
    text = await loop.ok("head -c 1G /dev/zero")
    assert "The first 16 MiB are in" in text
    assert len(text) < 31_000
    assert [f.stat().st_size for f in project.fuse_home.glob("tmp/loop/*")] == [16 << 20]


async def test_a_timeout_keeps_the_output_and_ends_the_whole_command(loop, clock):
    async def time_out():
        command = "echo started; setsid sleep 1001 & timeout 999 sleep 1001; echo never"
        result = await loop.call("bash", command=command, timeout_seconds=1)
        assert result.outcome == "timeout"
        assert result.text.startswith("started\n[Timed out after 1 s")
        assert clock.wanted_seconds[-1] == 1

    async with anyio.create_task_group() as tasks:
        with clock.paused():
            await loop.ok("sleep 1000 &")
            tasks.start_soon(time_out)
            await until(lambda: running(["sleep", "1000"]) and len(running(["sleep", "1001"])) == 2)
    await until(lambda: not running(["sleep", "1001"]))
    assert running(["sleep", "1000"])


async def test_cancelling_ends_the_command_and_keeps_the_sandbox(project, loop):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(loop.ok, "sleep 1002; true")
        await until(lambda: running(["sleep", "1002"]))
        tasks.cancel_scope.cancel()
    await until(lambda: not running(["sleep", "1002"]))
    assert await loop.ok("echo alive") == "alive\n"
    assert len(project.payloads("sandbox.start")) == 1


async def test_calls_run_side_by_side(loop):
    texts = []

    async def meet(mine, other):
        texts.append(
            await loop.ok(f"touch {mine}; until [ -e {other} ]; do sleep .01; done; echo {mine}")
        )

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(meet, "a", "b")
        tasks.start_soon(meet, "b", "a")
    assert sorted(texts) == ["a\n", "b\n"]


@pytest.mark.parametrize("enabled", [True, False])
async def test_a_job_lives_between_calls_and_ends_with_its_loop(project, enabled):
    async with project.open(sandbox={"enabled": enabled}) as loop:
        assert not await loop.workspace.busy()
        job = "until [ -e go ]; do sleep .01; done; echo later; exec setsid sleep 1003"
        log = (await loop.ok(f"({job}) &")).split()[-1].rstrip("]")
        await loop.ok(f"touch go; until grep -q later {log}; do sleep .01; done")
        await until(lambda: running(["sleep", "1003"]))
        [process] = running(["sleep", "1003"])
        listed = await loop.workspace.operations()["loop.jobs"]({})
        assert [job["command"] for job in listed["jobs"]] == ["sleep 1003"]
        assert await loop.workspace.busy()
    assert not process.is_running()


async def test_a_sandbox_that_died_is_replaced(project, loop):
    await loop.ok("sleep 1004 &")
    await until(lambda: running(["sleep", "1004"]))
    [job] = running(["sleep", "1004"])
    job.parent().kill()
    await until(lambda: not job.is_running())
    await loop.workspace.busy()
    assert await loop.ok("echo again") == "again\n"


async def test_only_a_persons_yes_opens_unsandboxed(project, loop):
    outside = project.root / "outside"
    assert "person's yes" in await loop.fails(f"touch {outside}", unsandboxed=True)
    assert not outside.exists()
    await loop.ok(f"touch {outside}", unsandboxed=True, approved=True)
    assert outside.exists()


@pytest.mark.parametrize("enabled", [True, False])
async def test_the_environment_is_an_allow_list(project, enabled):
    project.environment |= {
        "OPENAI_API_KEY": SECRET,
        "CFLAGS": f"-DKEY={SECRET}",
        "UNLISTED": "unlisted",
        "WANTED_TOKEN": "passed-on-purpose",
        "LC_TIME": "C",
        "PATH": ".:/usr/bin::/bin",
    }
    async with project.open(sandbox={"enabled": enabled, "pass_env": ["WANTED_TOKEN"]}) as loop:
        lines = (await loop.ok("env")).splitlines()
    assert {"WANTED_TOKEN=passed-on-purpose", "LC_TIME=C", "PATH=/usr/bin:/bin"} <= set(lines)
    assert not [line for line in lines if SECRET in line or "unlisted" in line]


async def test_the_schemas_stay_small(loop):
    specs = [tool.spec for tool in loop.tools.values()]
    assert len(specs) == 9
    assert len(json.dumps([[s.name, s.description, s.parameters] for s in specs])) < 3500


async def test_the_sandbox_starts_while_the_first_checkpoint_is_taken(project, loop):
    await loop.workspace.before_change()
    await until(lambda: project.payloads("sandbox.start"))
    await loop.workspace.before_change()
    await loop.ok("true")
    assert len(project.payloads("sandbox.start")) == 1
