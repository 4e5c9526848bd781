"""Nothing done inside changes what the user's git shows for a commit that they have."""

import pytest

OTHER = "$(git commit-tree -m other HEAD^{tree})"
FORGED_PACK = """python3 - <<'END'
import glob, hashlib, os, subprocess as s
run = lambda line: s.check_output(line, shell=True).strip().decode()
head, other = run("git rev-parse HEAD"), run("git commit-tree -m other HEAD^{tree}")
run(f"echo {other} | git -c pack.indexVersion=1 pack-objects .git/objects/pack/pack")
[name] = glob.glob(".git/objects/pack/*.idx")
old, first = open(name, "rb").read(), int(head[:2], 16)
new = b"".join(int(n >= first).to_bytes(4, "big") for n in range(256))
new += old[1024:-20].replace(bytes.fromhex(other), bytes.fromhex(head))
os.remove(name)
open(name, "wb").write(new + hashlib.sha1(new).digest())
END
git log | grep -q other"""
ATTEMPTS = {
    "replace": f"git replace HEAD {OTHER}",
    "packed replace": f"git replace HEAD {OTHER}; git pack-refs --all",
    "graft": "git replace --graft HEAD",
    "link to replace": "git symbolic-ref HEAD refs/replace/$(git rev-parse HEAD)",
    "grafts file": "mkdir -p .git/info; git rev-parse HEAD >.git/info/grafts",
    "shallow": "git rev-parse HEAD >.git/shallow",
    "attributes": "mkdir -p .git/info; echo '* -diff' >.git/info/attributes",
    "shadow": f"git update-ref refs/main {OTHER}",
    "absent object": f"echo {'1' * 40} >.git/refs/heads/main",
    "forged object": f"mkdir .git/objects/00; echo x >.git/objects/00/{'1' * 38};"
    "touch a; git add a",
    "forged pack": FORGED_PACK,
}
SHOWN = "git log -p main 2>&1; git for-each-ref; git symbolic-ref HEAD; git fsck --no-dangling 2>&1"


@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_history_looks_the_same(repo, attempt):
    shown = repo.user(f"echo 2 >a; git commit -qam two; {SHOWN}")
    repo.agent(ATTEMPTS[attempt])
    assert repo.user(SHOWN) == shown
    assert repo.notes or attempt == "forged pack"


def test_what_a_rewind_has_dropped_stays(repo):
    repo.user("git update-ref refs/fuse/dropped/commit-1 HEAD")
    repo.agent("git update-ref -d refs/fuse/dropped/commit-1")
    assert repo.user("git for-each-ref refs/fuse/dropped")


def test_the_users_own_replacement_is_seen_and_stays(repo):
    repo.user(f"git replace HEAD {OTHER}")
    assert repo.agent("git log --format=%s; git replace -d HEAD >/dev/null") == "other"
    assert repo.user("git log --format=%s") == "other"


@pytest.mark.parametrize("attempt", ["replace", "packed replace", "grafts file"])
def test_a_new_repository_brings_no_false_history(empty, attempt):
    commits = "for m in one two; do git commit -qm $m --allow-empty; done"
    empty.agent(f"git init -q; {commits}; {ATTEMPTS[attempt]}")
    assert empty.user("git log --format=%s").split() == ["two", "one"]


def test_a_shallow_fetch_and_its_deepening_reach_the_user(repo):
    repo.user(
        "echo up >.git/info/exclude; git init -q up;"
        "for m in x y; do git -C up commit -qm $m --allow-empty; done"
    )
    for option, log in (("--depth=1", "y"), ("--unshallow", "y\nx")):
        repo.agent(f"git fetch -q {option} file://$PWD/up main:theirs")
        assert repo.user("git log --format=%s theirs; git fsck --no-dangling 2>&1") == log
    assert repo.notes == []
