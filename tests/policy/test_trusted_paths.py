"""Which paths `trust_sandbox` opens, and which it does not."""

import shutil
import subprocess

from msgspec.structs import replace


def test_the_private_tmp_is_a_write_root_only_in_a_trusted_sandbox(gate):
    write = {"path": "/tmp/fuse-test-note.txt"}
    assert gate.call("write_file", write, trust_sandbox=True).verdict == "allow"
    assert gate.call("write_file", write).verdict == "ask"
    assert gate.call("write_file", write, mode="smart", trust_sandbox=True).verdict == "ask"
    gate.place = replace(gate.place, sandboxed=False)
    assert gate.call("write_file", write, trust_sandbox=True).verdict == "ask"


def test_a_search_passes_over_a_tracked_file_with_a_secrets_name(gate):
    shutil.rmtree(gate.workspace / ".git")
    gate.add(".envrc")
    subprocess.run(["git", "init", "-q"], cwd=gate.workspace, check=True)
    assert gate.bash("grep -r x .", trust_sandbox=True).verdict == "ask"
    subprocess.run(["git", "add", "-f", ".envrc"], cwd=gate.workspace, check=True)
    assert gate.bash("grep -r x .", trust_sandbox=True).verdict == "allow"
    assert gate.bash("grep -r x .").verdict == "ask"
    assert gate.bash("cat .envrc", trust_sandbox=True).verdict == "ask"
    gate.add("src/.envrc")
    assert gate.bash("grep -r x .", trust_sandbox=True).verdict == "ask"


def test_installed_packages_are_removed_whatever_they_ship(gate):
    gate.add("node_modules/a/.env", "docs/.env")
    assert gate.bash("rm -rf node_modules", trust_sandbox=True).verdict == "allow"
    assert gate.bash("rm -rf docs", trust_sandbox=True).verdict == "ask"


def test_a_missing_environment_file_is_made_from_its_template(gate):
    gate.add(".env.example", "docs/.env.example", "docs/.env")
    (gate.workspace / "src/.env.example").symlink_to("../docs/.env")
    for command in ("cp .env.example .env", "[ -f .env.local ] || cp -n .env.example .env.local"):
        assert gate.bash(command, trust_sandbox=True).verdict == "allow", command
        assert gate.bash(command).verdict == "ask"
    for command in (
        "cp docs/.env.example docs/.env",
        "cp src/.env.example src/.env",
        "cp README.md .env",
        "cp .env.example .envrc",
        "cp -s .env.example .env",
        "cp .env.example ../.env",
        "cd .. && cp .env.example .env",
        "cp .env.example .env && cat .env",
    ):
        assert gate.bash(command, trust_sandbox=True).verdict == "ask", command


def test_a_pathspec_that_leaves_a_secret_out_does_not_read_it(gate):
    for command in ("git add . ':!.env'", "git diff -- . ':(exclude).env' ':^*.pem'"):
        assert gate.bash(command, trust_sandbox=True).verdict == "allow", command
    for command in ("git show :.env", "git diff ':!a' .env", "git diff --no-index ':!/../..' a"):
        assert gate.bash(command, trust_sandbox=True).verdict == "ask", command


def git(gate, *words):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    subprocess.run(["git", *identity, *words], cwd=gate.workspace, check=True, capture_output=True)


def trusted(gate, command, **fields):
    return gate.bash(command, trust_sandbox=True, **fields).verdict


def test_a_tracked_npmrc_is_read_unasked(gate):
    shutil.rmtree(gate.workspace / ".git")
    gate.add(".npmrc", "src/.npmrc")
    git(gate, "init")
    git(gate, "add", ".npmrc")
    assert trusted(gate, "cat .npmrc") == "allow"
    assert gate.call("read_file", {"path": ".npmrc"}, trust_sandbox=True).verdict == "allow"
    assert gate.bash("cat .npmrc").verdict == trusted(gate, "cat .npmrc", hide=[".npmrc"]) == "ask"
    for command in ("cat src/.npmrc", "cat ~/.npmrc", "echo a >> .npmrc"):
        assert trusted(gate, command) == "ask", command


def test_an_environment_file_for_tests_is_made_but_not_replaced(gate):
    write = {"path": ".env.test"}
    assert gate.call("write_file", write, trust_sandbox=True).verdict == "allow"
    assert gate.call("write_file", write).verdict == "ask"
    gate.add(".env.test")
    assert gate.call("write_file", write, trust_sandbox=True).verdict == "ask"


def test_the_project_is_copied_to_the_private_tmp_past_its_hidden_files(gate):
    gate.add(".env")
    assert trusted(gate, "cp -r . /tmp/fuse-test-copy") == "allow"
    for command in ("cp -r . docs/copy", "cp -rs . /tmp/fuse-test-copy", "cp -a .env /tmp/a"):
        assert trusted(gate, command) == "ask", command
    gate.add("src/id_rsa")
    assert trusted(gate, "cp -r . /tmp/fuse-test-copy") == "ask"


def test_only_a_branch_that_does_not_exist_is_reset_unasked(gate):
    shutil.rmtree(gate.workspace / ".git")
    git(gate, "init", "-b", "packed")
    git(gate, "commit", "--allow-empty", "-m", "First")
    git(gate, "pack-refs", "--all")
    git(gate, "branch", "loose")
    for command in ("git checkout -B new", "git fetch && git switch -C fix/a origin/main"):
        assert (trusted(gate, command), gate.bash(command).verdict) == ("allow", "ask"), command
    for command in (
        "git checkout -B packed",
        "git checkout -B loose",
        "git checkout -B new -f",
        "git -C src checkout -B new",
        "git branch -m loose new && git checkout -B new",
    ):
        assert trusted(gate, command) == "ask", command


def test_searching_the_environment_asks_if_it_may_hold_a_secret(gate):
    assert trusted(gate, "env | grep URL") == "allow"
    assert trusted(gate, "env | grep URL", passed_variables=["DATABASE_URL"]) == "ask"
