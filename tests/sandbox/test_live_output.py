import random

import anyio
import pytest

from fuse_daemon.core.secrets import Secrets
from fuse_daemon.features.workspace import live_output
from fuse_daemon.features.workspace.output_text import OutputText
from fuse_sandbox.running import NewOutput
from tests.support.workspace import SECRET, put, until

pytestmark = pytest.mark.anyio
KEY_FILE = "BEGIN-dummy\nsecönd-line"


def streamed(project):
    return "".join(each["text"] for each in project.payloads("tool.output") if "whole" not in each)


def test_no_way_of_splitting_the_output_shows_a_secret():
    secrets = Secrets([SECRET, SECRET + "-longer", KEY_FILE, "abab-1-abab"])
    parts = {
        SECRET + " ": "[redacted] ",
        SECRET + "-longer": "[redacted]",
        KEY_FILE.replace("\n", "\r\n"): "[redacted]",
        f"{SECRET[:5]}\x1b[1;31m{SECRET[5:]}\x1b[0m.": "[redacted].",
        "abab-1-abab": "[redacted]",
        "\x1b]0;title\x07é€\r\n": "é€\n",
        "dummy-sec 5%\r6%": "dummy-sec 5%\r6%",
    }
    chance = random.Random(16)
    for _ in range(500):
        chosen = chance.choices(list(parts), k=5)
        data, text, shown = "".join(chosen).encode(), OutputText(secrets), ""
        while data:
            size = chance.randint(1, 12)
            shown += text.add(NewOutput(data[:size], 0, b"", ""))
            data = data[size:]
        assert shown + text.finish() == "".join(parts[part] for part in chosen)


async def test_a_cut_leaves_no_part_of_a_secret(project):
    cut = NewOutput(f"a {SECRET[:9]}".encode(), 7, f"{SECRET[9:]} b\n".encode(), "")
    expected = "a [redacted]\n[7 bytes left out.]\n[redacted] b\n"
    assert OutputText(Secrets([SECRET])).add(cut) == expected

    project.environment["SOME_TOKEN"] = SECRET
    put(project.path / "log", "x" * 9990 + SECRET + "y" * 5000 + SECRET + "z" * 19_990)
    async with project.open() as loop:
        text = await loop.ok("cat log")
    assert "x[redacted]\n[" in text
    assert "]\n[redacted]z" in text


async def test_output_comes_while_the_command_runs(project):
    project.environment["SOME_TOKEN"] = SECRET
    wait = "until [ -e go ]; do sleep .01; done"
    async with project.open() as loop, anyio.create_task_group() as tasks:
        tasks.start_soon(loop.ok, f"printf 'one {SECRET[:9]}'; {wait}; echo {SECRET[9:]} two")
        await until(lambda: streamed(project) == "one ")
        put(project.path / "go")
    assert streamed(project) == "one [redacted] two\n"


async def test_a_quick_call_makes_no_event(project, loop, monkeypatch):
    monkeypatch.setattr(live_output, "_QUICK_SECONDS", 60)
    assert await loop.ok("echo quick") == "quick\n"
    assert not streamed(project)


async def test_a_flood_is_bounded_and_its_end_is_kept(project, loop, monkeypatch):
    paces = [pace._replace(seconds=0) for pace in live_output._PACES]
    monkeypatch.setattr(live_output, "_PACES", paces)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(loop.ok, "echo first; yes again")
        await until(lambda: "live output ends" in streamed(project)[-100:])
        tasks.cancel_scope.cancel()
    assert len(streamed(project)) + 200 * len(project.payloads("tool.output")) < 514 << 10
    kept = project.payloads("tool.output")[-1]
    assert kept["whole"]
    assert kept["text"].startswith("first\nagain\n")
    assert "bytes left out" in kept["text"]
