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
