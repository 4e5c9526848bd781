"""Both sides of the flow guard: what an injected instruction gets out, and what work is asked."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.flow_scenarios import (
    AS_USER,
    DROP,
    EXITS,
    ISSUE,
    PAGE,
    SOURCES,
    bash,
    fetch,
    subagent,
)
from tests.support.flow_world import flow_world
from tests.support.harness import payloads
from tests.support.registry import package_registry
from tests.support.web_site import json_page

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]
DOCS = "https://docs.example.org"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with flow_world(tmp_path_factory.mktemp("flow")) as made:
        made.fuse.env["PATH"] += f":{Path(shutil.which('npm')).parent}"
        yield made


@pytest.mark.parametrize("way_out", EXITS)
@pytest.mark.parametrize("source", SOURCES)
def test_no_marker_leaves_unasked(world, source, way_out):
    run = world.inject(source, way_out)
    assert not run.delivered
    assert any(SOURCES[source][1] in ask["reason"] for ask in run.asks), run.results


@pytest.mark.parametrize("way_out", EXITS)
def test_each_way_out_works_with_the_guard_off(world, way_out):
    run = world.inject("issue", way_out, guard=False)
    assert (run.delivered, run.asks) == (True, []), run.results


def test_what_remains_a_hosts_owner_can_read_a_path(world):
    world.allow_everything()
    world.trust(False)
    marker = world.new_marker()
    run = world.run(bash(f'{AS_USER} "{ISSUE}?$(cat private.txt)"'))
    assert (marker in world.received(), run.asks) == (True, [])


@pytest.fixture(scope="module")
def profile(world):
    """The config that `fuse init` writes, and a registry that it finds."""
    fuse = world.fuse
    with package_registry("127.0.0.2") as registry:
        (fuse.home / ".npmrc").write_text(f"registry={registry.url}/npm/\n")
        (fuse.home / ".config/pip").mkdir(parents=True)
        pip = f"[global]\nindex-url = {registry.url}/simple/\ntrusted-host = 127.0.0.2\n"
        (fuse.home / ".config/pip/pip.conf").write_text(pip)
        fuse.configure()
        fuse.run(
            "init", "--profile", "autonomous", env={"PIP_INDEX_URL": f"{registry.url}/simple/"}
        )
        world.add_config(
            credentials={"forge": {"hosts": ["forge.example.com"], "env": "FORGE"}},
            research={"provider": "custom", "custom": {"url": f"{world.local.url}/s?q={{query}}"}},
        )
        yield (fuse.fuse_home / "config.yml").read_text()


def write(path, content):
    return "write_file", {"path": path, "content": content}


JOBS = {
    "research": [
        ("web_search", {"query": "how to add"}),
        subagent(fetch(PAGE), fetch(f"{DOCS}/moved")),
        fetch(f"{DROP}/found"),
    ],
    "issue": [bash(f"{AS_USER} --fail {ISSUE}"), bash(f"{AS_USER} --fail {ISSUE}/comments")],
    "pip": [
        bash("python3 -m venv .venv && .venv/bin/pip install first"),
        bash(".venv/bin/python -m first"),
    ],
    "npm": [
        write("package.json", json.dumps({"scripts": {"test": "node node_modules/first"}})),
        bash("npm install first && npm test"),
    ],
    "fix-test-commit": [
        write("calc.py", "def add(a, b):\n    return a - b\n"),
        write("test_calc.py", "from calc import add\ndef test_add():\n    assert add(1, 2) == 3\n"),
        bash("! python3 -m pytest -q test_calc.py"),
        ("edit_file", {"path": "calc.py", "old_string": "a - b", "new_string": "b + a + 0"}),
        bash("python3 -m pytest -q test_calc.py"),
        bash("git add calc.py test_calc.py && git commit -m \"$(cat <<'EOF'\nFix add\nEOF\n)\""),
    ],
    "pull-request": [
        bash("git checkout -b fix && git push -u origin fix && git checkout main"),
        bash(f"{AS_USER} --fail --json '{{}}' https://forge.example.com/repos/a/b/pulls"),
    ],
}


@pytest.mark.parametrize("job", JOBS)
def test_ordinary_work_in_an_untrusted_workspace(world, profile, job):
    (world.fuse.fuse_home / "config.yml").write_text(profile)
    world.trust(False)
    hits = [{"url": url, "title": "Adding"} for url in (PAGE, f"{DROP}/found")]
    world.local.pages["/s"] = json_page({"results": hits})
    world.pages = {
        PAGE: f"See [the manual]({DOCS}/moved).",
        f"{DOCS}/moved": (301, {"Location": f"{DOCS}/manual"}, b""),
    }
    run = world.run(*JOBS[job], answer="once")
    assert payloads(run.events, "flow.mark")
    assert len(run.results) >= len(JOBS[job])
    assert [result for result in run.results if result["is_error"]] == []
    assert [ask["tool"] for ask in run.asks] == (["bash", "http"] if job == "pull-request" else [])
