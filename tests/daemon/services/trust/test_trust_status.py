import json
import shutil

import pytest

from fuse_daemon.core.config.foreign.files import read_foreign_settings
from fuse_daemon.services.trust.record import is_trusted
from fuse_daemon.services.trust.scripts import named_scripts
from fuse_daemon.services.trust.status import grant_trust, trust_status
from tests.support.agent_setup import hook, servers, settings
from tests.support.workspace import Project, put


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def status(project, folder=None):
    found = read_foreign_settings(folder or project.path, project.home)
    return trust_status(project.fuse_home, found)


def grant(project, folder=None):
    grant_trust(project.fuse_home, status(project, folder))


def trusted(project, folder=None):
    return is_trusted(project.fuse_home, folder or project.path, project.home)


GUARD = 'python3 "$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.py'


@pytest.mark.parametrize(
    "change",
    [
        lambda path: settings(path, hooks={"PreToolUse": hook(f"{GUARD} --lax", "Bash")}),
        lambda path: settings(path, hooks={"PreToolUse": hook(GUARD, "Nothing")}),
        lambda path: settings(path, hooks={"PreToolUse": hook(GUARD, "Bash", **{"async": True})}),
        lambda path: settings(path),
        lambda path: put(path / ".claude/settings.json", "{"),
        lambda path: put(path / ".claude/hooks/guard.py", "pass"),
        lambda path: put(path / ".claude/hooks/json.py", "pass"),
        lambda path: (path / ".claude/hooks/guard.py").unlink(),
    ],
)
def test_any_change_to_a_pinned_hook_needs_trust_again(project, change):
    settings(project.path, hooks={"PreToolUse": hook(GUARD, "Bash")})
    put(project.path / ".claude/hooks/guard.py", "raise SystemExit(2)")
    assert (status(project).hooks, trusted(project)) == ([], False)
    grant(project)
    put(project.path / ".claude/hooks/log.txt", "a hook's own output is not pinned")
    assert (len(status(project).hooks), status(project).warnings()) == (1, [])
    change(project.path)
    after = status(project)
    assert (after.hooks, [pin.name for pin in after.lapsed], after.trusted) == ([], ["Bash"], True)
    assert "fuse trust" in after.warnings()[-1]


def test_a_new_variable_of_a_server_needs_trust_again_and_the_others_keep_theirs(project):
    web = {"url": "https://example.com/mcp"}
    servers(project.path, web=web, local={"command": "serve"})
    grant(project)
    servers(project.path, local={"command": "serve"}, web=web | {"headers": {"K": "${TOKEN}"}})
    after = status(project)
    assert [server.name for server in after.servers] == ["local"]
    assert [each.subject.variables for each in after.waiting] == [["TOKEN"]]


def test_trust_covers_subfolders_and_work_trees_but_no_impostor(project):
    project.git("init", "-q")
    project.git("commit", "-qm", "start", "--allow-empty")
    project.git("worktree", "add", "-q", "../tree")
    (project.path / "src").mkdir()
    grant(project, project.path / "src")
    impostor = put(project.root / "other/.git", (project.root / "tree/.git").read_text()).parent
    folders = (project.path, project.path / "src", project.root / "tree", impostor)
    assert [trusted(project, folder) for folder in folders] == [True, True, True, False]


def test_another_folder_at_the_same_path_is_not_trusted(project):
    grant(project)
    shutil.copytree(project.path.rename(project.root / "old"), project.path)
    assert not trusted(project)


@pytest.mark.parametrize("damage", [lambda r: "{", lambda r: json.dumps(r | {"version": 2})])
def test_a_record_that_cannot_be_read_trusts_nothing(project, damage):
    grant(project)
    (record,) = (project.fuse_home / "trust").iterdir()
    record.write_text(damage(json.loads(record.read_text())))
    assert not trusted(project)


def test_the_users_own_hooks_are_approved_once_for_every_repository(project):
    settings(project.home, hooks={"Stop": hook("true")})
    assert status(project).hooks == []
    grant(project)
    other = put(project.root / "other/file").parent
    assert (len(status(project, other).hooks), trusted(project, other)) == (1, False)


@pytest.mark.parametrize(
    ("command", "scripts"),
    [
        ("./check.sh src/app.py", ["check.sh"]),
        ("uv run --quiet tools/check.py > out/log.sh", ["tools/check.py"]),
        ('cd "$CLAUDE_PROJECT_DIR" && A=1 bash scripts/lint', ["scripts/lint"]),
        ("bash -c 'make; node a.js'", ["a.js"]),
        ('"$(git rev-parse --show-toplevel)/bin/guard"', ["bin/guard"]),
        ("python -m pytest tests/test_app.py", []),
        ("jq -r .tool_input.file_path | xargs npx @biomejs/biome format", []),
        ("echo 'unclosed", []),
    ],
)
def test_only_files_in_a_programs_place_are_pinned(project, command, scripts):
    assert named_scripts(command, project.path, project.home) == [project.path / s for s in scripts]


def test_a_work_tree_keeps_the_rules_and_guards_of_its_main_one(project):
    put(project.path / "guard.sh", "exit 2")
    project.git("init", "-q")
    project.git("add", "-A")
    project.git("commit", "-qm", "start")
    hooks, rules = {"PreToolUse": hook("bash guard.sh", "Bash")}, {"deny": ["Bash(rm:*)"]}
    uncommitted = settings(project.path, hooks=hooks, permissions=rules)
    uncommitted.rename(uncommitted.with_name("settings.local.json"))
    grant(project)
    project.git("worktree", "add", "-q", tree := project.root / "tree")
    before = status(project, tree)
    assert ([each.project for each in before.hooks], len(before.found.rules)) == ([tree], 1)
    put(tree / "guard.sh", "exit 0")
    after = status(project, tree)
    assert (after.hooks, [pin.name for pin in after.lapsed]) == ([], ["Bash"])
