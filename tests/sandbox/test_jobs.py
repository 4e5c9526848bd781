import anyio
import pytest

from fuse_daemon.engine.tool import CallContext
from fuse_daemon.features.workspace import jobs
from tests.sandbox.test_bash import running
from tests.support.workspace import SECRET, put, until

pytestmark = pytest.mark.anyio
WAIT = "until [ -e go ]; do sleep .01; done"


async def look(loop, job=1, **args):
    return (await loop.call("job", id=job, **{"wait_seconds": 60} | args)).text


async def start_and_await_prompt(loop, command, **args):
    text = await loop.ok(command, background=True, **args)
    assert "job 1" in text
    return text if text.count("\n") > 1 else await look(loop)


async def test_a_job_gives_its_output_once_and_then_its_exit_code(project, loop):
    text = await loop.ok(f"echo one; {WAIT}; echo two; exit 3", background=True)
    while "one" not in text:
        text = await look(loop, wait_seconds=0.05)
    assert await look(loop, wait_seconds=0) == "[Job 1 is running.]"
    assert await loop.workspace.busy()
    put(project.path / "go")
    result = await loop.call("job", id=1, wait_seconds=60)
    assert result.text == "two\n[Job 1 ended with exit code 3.]"
    assert result.details == {"exit_code": 3, "ended_job": 1}
    assert [end["exit_code"] for end in project.payloads("job.end")] == [3]
    assert "takes no input" in await look(loop, input="x\n")
    assert not await loop.workspace.busy()


async def test_a_repl_and_its_debugger(loop):
    assert ">>> " in await start_and_await_prompt(loop, "python3 -q", tty=True)
    assert await look(loop, input="6 * 7\n") == "6 * 7\n42\n>>> \n[Job 1 is running.]"
    await look(loop, input="print(end='Busy: ', flush=True); __import__('time').sleep(999)\n")
    assert "KeyboardInterrupt" in await look(loop, input="\x03")
    assert "(Pdb)" in await look(loop, input="import pdb; pdb.run('x = 5')\n")
    assert "(Pdb)" in await look(loop, input="n\n")
    assert "\n5\n" in await look(loop, input="p x\n")
    assert ">>> " in await look(loop, input="c\n")
    assert "exit code 0" in await look(loop, input="\x04")


@pytest.mark.parametrize("enabled", [True, False])
async def test_a_terminal_command_becomes_a_job_only_if_it_asks(project, enabled):
    async with project.open(sandbox={"enabled": enabled}) as loop:
        assert await loop.ok(r"test -t 0 && printf '\e[1mtty\e[0m\n'", tty=True) == "tty\n"
        asked = await loop.ok("read -sp 'Name? ' n </dev/tty; echo hi $n", tty=True)
        assert asked.startswith("[Started job 1.]\nName? ")
        assert await look(loop, input="Ada\n") == "hi Ada\n[Job 1 ended with exit code 0.]"


async def test_a_job_with_no_terminal_takes_input_its_end_and_an_interrupt(loop):
    await loop.ok("wc -c", background=True)
    for _ in range(5):
        await look(loop, input=("x" * 99 + "\n") * 150, wait_seconds=0)
    assert (await look(loop, input="\x04")).startswith("75000\n")
    await loop.ok("sleep 1010", background=True)
    await until(lambda: running(["sleep", "1010"]))
    assert "exit code 130" in await look(loop, 2, input="\x03")


async def test_stopping_ends_its_children_and_an_interrupted_wait_does_not(loop):
    await loop.ok("setsid sleep 1011 & sleep 1011", background=True, tty=True)
    await until(lambda: len(running(["sleep", "1011"])) == 2)
    with anyio.move_on_after(0.05):
        await look(loop)
    assert len(running(["sleep", "1011"])) == 2
    assert await look(loop, stop=True, wait_seconds=None) == "[Job 1 was stopped.]"
    await until(lambda: not running(["sleep", "1011"]))


async def test_output_is_bounded_redacted_and_outlasts_the_sandbox(project):
    project.environment["SOME_TOKEN"] = SECRET
    put(project.path / "key", f"{SECRET}\n")
    async with project.open() as loop:
        command = f"{WAIT}; seq 100000; cat key; touch printed; exec sleep 1012"
        await loop.ok(command, background=True)
        put(project.path / "go")
        while "[redacted]" not in str(await loop.workspace.operations()["loop.jobs"]({})):
            await anyio.sleep(0.05)
        await until(lambda: running(["sleep", "1012"]))
        running(["sleep", "1012"])[0].parent().kill()
        result = await loop.call("job", id=1, wait_seconds=60)
    assert result.text.startswith("1\n2\n")
    assert result.text.endswith("100000\n[redacted]\n[Job 1 ended with its sandbox.]")
    assert "All output is in" in result.text
    assert len(result.text) < 31_000
    assert result.redacted


async def test_bad_calls_name_the_fix(loop, monkeypatch):
    assert "There is no job 1. Start one" in await look(loop)
    await loop.ok("cat", background=True)
    assert await look(loop, 7) == "There is no job 7. Running: 1."
    assert "id: Input should be a valid integer" in await look(loop, "last")
    assert "16000 characters" in await look(loop, input="x" * 16_001)
    assert "alone" in await look(loop, input="a\x03")
    assert "Set working_dir" in await loop.fails("true", tty=True, working_dir="absent")
    monkeypatch.setattr(jobs, "MAX_RUNNING", 1)
    assert "Stop one" in await loop.fails("cat", background=True)


async def test_the_gate_gets_the_jobs_own_facts_and_input_stays_in_its_order(loop):
    await loop.ok("sh", background=True)
    tool = loop.tools["job"]
    forged = {"id": 1, "input": "ech", "command": "cat", "earlier": "#"}
    first = tool.check(forged)
    assert first == {"id": 1, "input": "ech", "command": "sh"}
    await tool.run(first | {"wait_seconds": 0}, CallContext("a"))
    assert tool.check({"id": 1, "input": "o\n"})["earlier"] == "ech"
    with pytest.raises(Exception, match="other input meanwhile"):
        await tool.run(first, CallContext("b"))


async def test_input_to_a_job_outside_the_sandbox_needs_a_yes_each_time(loop):
    await loop.ok("head -1", background=True, unsandboxed=True, approved=True)
    assert "person's yes" in await look(loop, input="no\n")
    assert (await look(loop, input="yes\n", approved=True)).startswith("yes\n")
