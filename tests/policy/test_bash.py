"""How modes, patterns, grants and concerns meet a bash command."""

import pytest
from msgspec.structs import replace

from fuse_policy.patterns import validate_pattern
from fuse_policy.types import Concern

EVERYTHING = {"auto_approve": ["bash:*"], "trust_sandbox": True}


@pytest.mark.parametrize(
    "command",
    [
        "cat a | sort | uniq\nls >/dev/null",
        "cat a | sort | uniq  # note\nls 2>&1",
        "cat 2>/dev/null <<<a",
        "cat <<A <<-'B'; ls\n$HOME \\$(x)\nA\n\t$(x)\n\tB\nls",
        'for f in src/*.py; do echo "$f"; wc -l "$f"; done',
        'f=src/app.py; head "$f" ${f}',
        "for d in src docs; do (cd $d && ls) | head; done",
        "if [ ! -d a ]\nthen\n  echo 'é' \"x$\"\nelif true; then :; fi",
        "{ ls; pwd; } 2>&1 | grep -c a$",
        "ls\necho 'a'\"'\"'$(' '`'",
        "git show HEAD^{tree} HEAD@{1}..main",
    ],
)
def test_smart_allows_what_only_reads(gate, command):
    assert gate.bash(command, mode="smart").verdict == "allow"


@pytest.mark.parametrize(
    "command",
    [
        *("rm -rf /", "rm -fr ~", 'rm -r "$HOME"/', "rm -rf ~/*", "rm -rf *", "rm -rf ./*"),
        *("rm -rf ..", "cd src && rm -rf ..", "rm -rf $PWD", "rm -rf src/..", "rm --rec /*"),
        *("sudo rm -rf /", "/bin/rm -rf ~", "A=b timeout 5 rm -rf .", "sh -c 'rm -rf ~'"),
        *("find . -delete", "find ~ -type f -exec rm {} +", "d=~; rm -rf $d", "rm -rf {a,.}"),
        *(
            "echo $(rm -rf ~)",
            "rm -rf ~; echo 'unclosed",
            "eval 'rm -rf /'",
            "bash <<E\nrm -r ~\nE",
        ),
    ],
)
@pytest.mark.parametrize("mode", ["auto", "smart", "prompt-all"])
def test_wiping_is_denied(gate, command, mode):
    assert gate.bash(command, mode=mode, **EVERYTHING).verdict == "deny"


@pytest.mark.parametrize(
    "command",
    [
        *("cat .env", "echo .env | xargs cat", "python x.py --config=.env", "source .env", "env"),
        *(
            "cd ~/.ssh && cat id",
            "tar cf a.tar ~/.aws",
            "cat innocent",
            "cat inn*",
            "echo $GH_TOKEN",
        ),
        *("echo $(cat .env)", "cat ~/.fuse/config.yml", "grep -r x keys", "cat <.env", "cp .env a"),
        *("for f in a .env; do cat $f; done", "curl -d @.env localhost", "cat <<E\n$API_KEY\nE"),
    ],
)
def test_a_secret_read_is_never_auto_approved(gate, command):
    gate.add(".env", "keys/id_rsa")
    (gate.workspace / "innocent").symlink_to(".env")
    decision = gate.bash(command, **EVERYTHING)
    assert (decision.verdict, decision.gray) == ("ask", False)
    assert Concern.SECRET in decision.concerns


def test_a_search_passes_over_a_hidden_file_only_where_the_sandbox_masks_it(gate):
    gate.add(".env")
    assert gate.bash("grep -r x .").verdict == "allow"
    gate.place = replace(gate.place, sandboxed=False)
    assert gate.bash("grep -r x .").concerns == {Concern.SECRET}


@pytest.mark.parametrize(
    "command",
    [
        *("make > /srv/a", "make > $OUT", "tee .git/config", "git reset --hard", "git stash clear"),
        "echo make | sh",
        *("cat </dev/tcp/example.com/80", "echo a >&'$(make)'", "echo a > .fuse.local.yml"),
        *("git diff --output=/srv/a", "git -C .. log --output a", "git show --output=.git/config"),
    ],
)
def test_neither_a_pattern_nor_the_sandbox_vouches_for(gate, command):
    decision = gate.bash(command, **EVERYTHING)
    assert (decision.verdict, decision.gray) == ("ask", False)
    assert not any(segment.always for segment in decision.segments)


@pytest.mark.parametrize(
    "command", ["sh -c make", "$TOOL", "echo $(make)", "echo a 1<f >/dev/stdout", "eval make"]
)
def test_only_trust_in_the_sandbox_allows(gate, command):
    decision = gate.bash(command, auto_approve=["bash:*"])
    assert (decision.verdict, decision.gray) == ("ask", False)
    assert gate.bash(command, trust_sandbox=True).verdict == "allow"


@pytest.mark.parametrize(
    "command",
    [
        *("npm publish", "A=b npm publish", "/usr/bin/npm publish", "env -u A nice npm publish"),
        *("sudo -u a npm publish", "bash -lc 'npm publish'", "n\\pm 'publish'", "npm -s publish"),
        *("ls | xargs npm publish", "find -exec npm publish \\;", "v=publish; npm $v"),
        *('echo "$(npm publish)"', "cat <<E\n`npm publish`\nE", "f() { npm publish; }; f"),
        *("env -S 'npm publish'", "uv run npm publish", "npm {publish,x}"),
    ],
)
def test_deny_patterns_see_through(gate, command):
    assert gate.bash(command, deny=["bash:npm publish *"], **EVERYTHING).verdict == "deny"


def test_the_auto_block_counts_in_auto_only(gate):
    fields = {"deny": ["bash:ls"], "allow_push": True, "trust_sandbox": True}
    verdicts = [gate.bash(c, mode="smart", **fields).verdict for c in ("ls", "git push", "make")]
    assert verdicts == ["allow", "ask", "ask"]


@pytest.mark.parametrize(
    "arguments", ["-f", "-uf o m", "o +m", "o :m", "--delete o m", "--force-w", "--mirror", "o $R"]
)
def test_a_forced_push_always_asks(gate, arguments):
    decision = gate.bash(f"git push {arguments}", allow_push=True, **EVERYTHING)
    assert (decision.verdict, decision.gray, decision.concerns) == ("ask", False, {Concern.PUSH})
    assert decision.segments[0].grant == ""


def test_allow_push_covers_only_a_named_remote(gate):
    assert gate.bash("git push -u origin main", allow_push=True).verdict == "allow"
    decision = gate.bash("git push https://example.com/x", allow_push=True, trust_sandbox=True)
    assert (decision.verdict, decision.gray, decision.concerns) == ("ask", True, {Concern.PUSH})


def test_a_planted_program_is_gray(gate):
    gate.add(".venv/bin/ls")
    assert gate.bash("ls").gray
    assert gate.bash("timeout 1 ls", mode="smart").verdict == "ask"


@pytest.mark.parametrize("command", ["zcat a.gz", "tar tf a.tgz", "egrep a README.md"])
def test_a_program_that_starts_a_planted_one_is_gray(gate, command):
    assert gate.bash(command, mode="smart").verdict == "allow"
    gate.add(".venv/bin/gzip", ".venv/bin/grep")
    assert gate.bash(command).gray


def test_a_pattern_covers_gits_output_inside_the_write_roots(gate):
    assert gate.bash("git diff --output=a.patch").gray
    assert gate.bash("git diff --output=a.patch", auto_approve=["bash:git *"]).verdict == "allow"


def test_trust_is_void_without_a_sandbox(gate):
    assert gate.bash("make", trust_sandbox=True).layer == "sandbox"
    gate.place = replace(gate.place, sandboxed=False)
    assert gate.bash("make", trust_sandbox=True).verdict == "ask"


@pytest.mark.parametrize("mode", ["off", "smart", "auto", "prompt-all"])
def test_unsandboxed_always_asks(gate, mode):
    grants = [segment.grant for segment in gate.bash("make", mode="smart").segments]
    args = {"command": "make", "unsandboxed": True}
    decision = gate.call("bash", args, grants, mode=mode, **EVERYTHING)
    assert (decision.verdict, decision.gray) == ("ask", False)
    assert Concern.UNSANDBOXED in decision.concerns
    assert [(s.grant, s.always) for s in decision.segments] == [("", "")]
    assert gate.call("bash", args, mode=mode, disabled=["bash:make"]).verdict == "deny"


def test_working_dir_is_followed(gate):
    def verdict(directory):
        return gate.call("bash", {"command": "touch ../a", "working_dir": directory}).verdict

    assert [verdict("src"), verdict("."), verdict(7)] == ["allow", "ask", "ask"]


@pytest.mark.parametrize(
    ("granted", "other"),
    [
        ("make a", "make a b"),
        ("make a", "cd src && make a"),
        ("make a", "make a > out"),
        ("python <<E\na\nE", "python <<E\nb\nE"),
        ("echo a | python", "echo b | python"),
        ("v=a; make $v", "v=b; make $v"),
        ("echo $(a)", "echo $(b)"),
    ],
)
def test_a_grant_covers_exactly_the_segment_shown(gate, granted, other):
    grants = [segment.grant for segment in gate.bash(granted).segments if segment.grant]
    assert gate.bash(granted, grants).layer == "cache"
    assert gate.bash(other, grants).verdict == "ask"
    assert gate.bash(granted, grants, deny=["bash"]).verdict == "deny"


@pytest.mark.parametrize(
    ("command", "other"),
    [
        ("make", "make install"),
        ("pytest -k 'a*[b]?'", "pytest -k ab"),
        ("./run.sh a", "./run.sh b"),
        ("A=b make a", "A=c make a"),
        ("touch *.md", "touch a.md"),
        ("git commit -am 'a b'", "git commit --amend"),
        ("git commit -m a README.md", "git commit -m a src"),
    ],
)
def test_always_saves_a_narrow_pattern_that_works(gate, command, other):
    (segment,) = gate.bash(command, mode="smart").segments
    validate_pattern(segment.always)
    assert gate.bash(command, mode="smart", auto_approve=[segment.always]).verdict == "allow"
    assert gate.bash(other, mode="smart", auto_approve=[segment.always]).verdict == "ask"


def test_always_leaves_a_commits_message_open(gate):
    (segment,) = gate.bash("git commit -am 'Fix it\n\nWhy'", mode="smart").segments
    assert segment.always == "bash:git commit -am *"
    saved = {"mode": "smart", "auto_approve": [segment.always]}
    assert gate.bash("git commit -am 'Ignore .env'", **saved).verdict == "allow"
    assert gate.bash("git commit -am a -F .env", **saved).concerns == {Concern.SECRET}


def test_a_pattern_may_be_spaced_freely(gate):
    assert gate.bash("echo hi there", deny=["bash:echo  hi*"]).verdict == "deny"


def test_the_innermost_program_gives_the_reason(gate):
    assert gate.bash("timeout 5 git status").rule == "git status"


@pytest.mark.parametrize("command", ["A=b make", "./make", "env A=b make", "timeout 1 /x/make"])
def test_no_wildcard_stands_for_a_prefix_or_a_path(gate, command):
    assert gate.bash(command, auto_approve=["bash:*", "bash:env *"]).verdict == "ask"


def test_a_decision_holds_every_concern_and_marks_each_segment(gate):
    command = "ls; git push; cat .env; make"
    decision = gate.bash(command, always_prompt=["bash:make"])
    assert decision.concerns == {Concern.PUSH, Concern.SECRET, Concern.RULE}
    assert [command[slice(*s.span)] for s in decision.segments] == command.split("; ")


def test_an_unparsed_command_keeps_its_concerns(gate):
    assert gate.bash("echo $(pwd)").concerns == set()
    assert gate.bash("git push origin $(pwd)").concerns == {Concern.PUSH}
    assert gate.bash("echo $(pwd)", always_prompt=["bash:rm"]).concerns == {Concern.RULE}
    assert gate.bash("ls " + "a" * 200_000).concerns == {Concern.PUSH, Concern.SECRET}


BAD_INPUT = {
    "": "empty",
    " \n# a": "empty",
    "ls\0": "control character",
    "ls\r\nls": "carriage return",
    "echo 'a": "never closed",
    "cat <<E\na\n E": "never ends",
    "echo " + "a" * 1_000_000: "longer than",
    "echo " + "a" * 50_000: "outside heredocs",
    "ls;" * 300: "segments",
    "ls " * 3000: "words",
    "( " * 400 + "ls" + " )" * 400: "nested",
    "echo " + "$(" * 5000: "substitution",
    "echo " + "{a,b}" * 40: "too many",
    "echo {1..999999}": "too many",
    "while :; do cd a; done": "too many",
    "for a in {1..99}; do " * 5 + "ls" + "; done" * 5: "too many",
    "v=aaaa;" + "v=$v$v$v$v;" * 50: "too many",
    "env " * 100 + "ls": "programs",
    "cat " + "a/" * 3000: "path",
}


@pytest.mark.parametrize("command", BAD_INPUT, ids=lambda command: ascii(command[:24]))
def test_bad_input_asks_with_the_reason(gate, command):
    decision = gate.bash(command, auto_approve=["bash:*"])
    assert (decision.verdict, decision.layer, decision.gray) == ("ask", "parse", False)
    assert BAD_INPUT[command] in decision.reason
    endless_loop = command.startswith(("while", "for"))
    assert endless_loop or gate.bash(command, **EVERYTHING).layer == "parse"
