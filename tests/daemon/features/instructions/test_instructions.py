import os
from contextlib import asynccontextmanager

import anyio
import pytest

from fuse_daemon.engine.agent.roster import AgentRoster
from fuse_daemon.engine.extension import ToolUse
from fuse_daemon.engine.repository_files import RepositoryFiles
from fuse_daemon.engine.tool import CallContext, ToolResult
from fuse_daemon.features.instructions.extension import Instructions
from fuse_daemon.features.instructions.globs import glob_matches
from fuse_daemon.features.instructions.imports import imports_in
from tests.support.workspace import SECRET, Project, put

pytestmark = pytest.mark.anyio


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@asynccontextmanager
async def opened(project):
    async with project.open() as loop:
        context = loop.workspace.context
        yield Instructions(context, RepositoryFiles(context, loop.workspace), AgentRoster())


async def texts(project):
    async with opened(project) as part:
        prompt = await part.instructions()
    return [section.partition("\n")[2] for section in prompt.split("\n\n") if section]


def notices(project):
    return [notice["text"] for notice in project.payloads("notice")]


async def test_the_users_own_come_first_then_the_top_down_and_the_same_text_once(project):
    put(project.root / "AGENTS.md", "above the repository")
    put(project.home / ".claude/CLAUDE.md", "mine @~/notes.md")
    put(project.home / "notes.md", "my notes")
    put(project.path / "AGENTS.md", b"\xef\xbb\xbftop\r\nrule\r\n")
    put(project.path / "CLAUDE.md", "top\nrule")
    put(project.path / ".claude/rules/style/tabs.md", "tabs")
    (project.path / ".git").mkdir()
    project.git("init", "-q")
    project.path = put(project.path / "a/b/Claude.md", "see @docs/x.md.").parent
    put(project.path / "docs/x.md", "x @../Claude.md @y.md")
    put(project.path / "docs/y.md", "y @x.md")
    assert await texts(project) == [
        *("mine @~/notes.md", "my notes", "top\nrule", "tabs"),
        *("see @docs/x.md.", "x @../Claude.md @y.md", "y @x.md"),
    ]
    assert notices(project) == []


async def test_an_import_or_a_link_reaches_no_private_file(project):
    put(project.home / "private.md")
    put(project.path / ".env")
    (project.path / "link.md").symlink_to(project.home / "private.md")
    (project.path / "AGENTS.md").symlink_to(".env")
    os.mkfifo(project.path / "pipe.md")
    imports = ["~/private.md", "../home/private.md", ".env", "link.md", "gone.md", "pipe.md"]
    put(project.path / "CLAUDE.md", "\n".join(f"@{name}" for name in [*imports, "types/node"]))
    assert SECRET not in str(await texts(project))
    link, *refused, pipe = notices(project)
    assert "AGENTS.md: it was not read" in link
    assert [text.split(": ")[0][-11:] for text in refused] == [f"CLAUDE.md:{n}" for n in "12345"]
    assert "not a regular file" in pipe


async def test_a_faulty_file_costs_only_itself(project):
    put(project.path / "AGENTS.md", "Always use tabs.".encode("utf-16"))
    put(project.path / "CLAUDE.md", "@1.md")
    for number in range(1, 7):
        put(project.path / f"{number}.md", f"@{number + 1}.md")
    put(project.path / "CLAUDE.local.md", "é" * 1_000_000)
    *chain, long = await texts(project)
    assert (chain, len(long)) == ([f"@{number}.md" for number in range(1, 6)], 32 << 10)
    encoding, depth, size = notices(project)
    assert "AGENTS.md: it was not read: its encoding is not UTF-8" in encoding
    assert "4.md:1: @5.md was not imported" in depth
    assert "CLAUDE.local.md: it was cut" in size


async def test_an_unchanged_file_needs_no_second_sandbox_and_a_changed_one_is_read(project):
    async def starts():
        project.events.clear()
        return await texts(project), len(project.payloads("sandbox.start"))

    assert await starts() == ([], 0)
    put(project.path / "AGENTS.md", "one")
    with anyio.fail_after(60):
        while await starts() != (["one"], 0):
            pass
    put(project.path / "AGENTS.md", "two")
    assert await starts() == (["two"], 1)


async def test_late_instructions_follow_the_paths_of_a_call(project):
    for folder in ("src", "src/deep", "other", "built"):
        put(project.path / folder / "AGENTS.md", f"in {folder}")
    put(project.path / "src/deep/agents.md", "a page of the docs")
    put(project.path / ".claude/rules/ts.md", '---\npaths:\n  - "src/**/*.{ts,tsx}"\n---\ntyped')
    async with opened(project) as part:

        async def added(tool, **args):
            project.events.clear()
            await part.after_call(ToolUse(tool, args, CallContext("call")), ToolResult(""))
            return [each["text"].rpartition("\n")[2] for each in project.payloads("context.add")]

        assert await part.instructions() == ""
        assert await added("read_file", path="src/deep/a.py") == ["in src", "in src/deep"]
        assert await added("write_file", path="src/a.tsx") == ["in src", "typed"]
        assert await added("bash", command="ls 'built' | wc") == ["in built"]
        assert await added("read_file", path="../home/file") == []


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("See @README and (@docs/a\\ b.md#top), **@c.md**.", ["README", "docs/a b.md", "c.md"]),
        ("me@example.com `@a.md` ``x ` @b.md``", []),
        ("````\n```\n@a.md\n````\n@b.md", ["b.md"]),
        ("<!--\n@a.md\n--> @b.md <!-- @c.md -->", ["b.md"]),
    ],
)
def test_imports_are_found_in_prose_only(text, paths):
    assert [path for _, path in imports_in(text)] == paths


@pytest.mark.parametrize(
    ("glob", "fits", "misses"),
    [
        ("*.ts", "a/b.ts", "a/b.tsx"),
        ("src/*.ts", "src/a.ts", "src/deep/a.ts"),
        ("./src/", "src/deep/a.ts", "lib/src/a.ts"),
        ("app/[id]/**", "app/[id]/page.tsx", "app/x/page.tsx"),
        ("**/" * 50 + "*a" * 30 + "b", "x/" * 40 + "a" * 30 + "b", "x/" * 40 + "a" * 200),
    ],
    ids=range(5),
)
def test_a_rules_globs(glob, fits, misses):
    assert (glob_matches(glob, fits), glob_matches(glob, misses)) == (True, False)
