"""Input far past each limit of a local loop. A row holds what the user must be told."""

import json
import re
import shlex
import subprocess

import pytest

from tests.support.capped import CAP, cap_memory, repeated, table
from tests.support.harness import FUSE, PATIENCE, RpcFailure, payloads
from tests.support.scripted_model import Answer, call, calls, delta, fail, hang, raw, say
from tests.support.terminal import Terminal


def bash(command):
    return call("bash", command=command)


def python(program):
    return bash(f"python3 -c {shlex.quote(program)}")


def skills(folder, count, description="d"):
    """A line that writes so many skills."""
    text = f"---\\ndescription: {description}\\n---\\nDo it."
    made = f"mkdir -p {folder}/s{{1..{count}}}"
    return f'{made}; for s in {folder}/*; do printf -- "{text}" > $s/SKILL.md; done'


CONFIG, LOCAL, SKILL = "~/.fuse/config.yml", ".fuse.local.yml", "~/.fuse/skills/s1/SKILL.md"
ONE_SKILL = skills("~/.fuse/skills", 1)
# A text file of one line, sparse after its start. It is made once, as its first reading is slow.
LONG_LINE = "test -e ~/big || (printf %02000000d > ~/big; truncate -s 576M ~/big); ln ~/big big"
ALIASES = (
    "echo 'a0: &a0 [x]'; for n in {1..60}; do echo \"a$n: &a$n [*a$((n-1)), *a$((n-1))]\"; done"
)
REPOSITORY = "git init -q --template= ."


@table(
    config=(f"truncate -s 4G {CONFIG}", "larger than 1024 KiB"),
    local_config=(f"truncate -s 4G {LOCAL}", "larger than 64 KiB"),
    patterns=(f"echo permissions: {{disabled: [$(seq -s, 4000)]}} > {LOCAL}", "to 200 entries"),
    aliases=(f"({ALIASES}) > {CONFIG}", "too many values, with the aliases written out"),
    local_aliases=(f"({ALIASES}) > {LOCAL}", "too many values, with the aliases written out"),
    nesting=(f"printf 'a: %900000s' | tr ' ' [ | sed 's/:./: /' > {CONFIG}", "nest"),
    levels=(f"echo a: {'[' * 100}{']' * 100} > {CONFIG}", "more than 32 levels"),
    pattern=(f"printf 'permissions: {{disabled: [%0900000d]}}' > {CONFIG}", "to 1000 characters"),
    project=(f"printf 'projects: {{? /%0900000d : {{max_turns: 1}}}}' > {CONFIG}", "to 1000 char"),
    unknown_keys=(f"seq -f 'k%g: 1' 20000 > {CONFIG}", "19980 more"),
    ignored_keys=(f"seq -f 'k%g: 1' 3000 > {LOCAL}", "k50 and 2950 more"),
    instructions=(f"{LONG_LINE}; mv big AGENTS.md", "holds 64 KiB at most"),
    imports=("for n in {1..900}; do echo $n > $n.md; echo @$n.md; done > CLAUDE.md", "200 files"),
    settings=("mkdir .claude; truncate -s 4G .claude/settings.json", "larger than 256 KiB"),
    skill=(f"{ONE_SKILL}; truncate -s 4G {SKILL}", "larger than 256 KiB"),
    repository_skill=(
        f"{skills('.agents/skills', 1)}; truncate -s 4G .agents/skills/s1/SKILL.md",
        "larger than 256 KiB",
    ),
    front_matter=(f"{ONE_SKILL}; printf -- '---\\n%0200000d\\n---' > {SKILL}", "over 16 KiB"),
    skill_name=(f"{ONE_SKILL}; printf -- '---\\nname: %09000d\\n---' > {SKILL}", "at most 64"),
    skills=(skills("~/.fuse/skills", 1200), "Only the first 500 skills"),
    repository_skills=(skills(".agents/skills", 500), "Only the first 200 skills"),
    skill_warnings=(skills("~/.fuse/skills", 400, ""), "More skills have faults"),
)
def test_files_read_at_the_start(capped, row):
    files, told = row
    capped.prepare(files)
    said = capped.task()
    assert told in said
    assert len(said) < 20_000


@table(
    spans_waiting=({"traces": {"queue_size": 10**12}}, "queue_size"),
    spans_in_a_batch=({"traces": {"batch_size": 10**12}}, "batch_size"),
    export_timeout=({"traces": {"export_timeout": "9000h"}}, "export_timeout"),
    batch_timeout=({"traces": {"batch_timeout": "9000h"}}, "batch_timeout"),
    buckets=({"metrics": {"histogram_buckets": [*range(1, 9000)]}}, "histogram_buckets"),
    override_ttl=({"logging": {"max_override_ttl": "9000h"}}, "max_override_ttl"),
)
def test_telemetry_settings(capped, row):
    capped.fuse.configure(observability=row[0])
    assert re.search(rf"config.yml:\d+: observability\.\w+\.{row[1]}: ", capped.task())


def test_skill_descriptions_share_a_budget(capped):
    capped.prepare(skills("~/.fuse/skills", 400, "%015000d"))
    said = capped.task(lambda request: say(str(len(request["messages"][0]["content"]))))
    assert 8000 < int(re.search(r'"content": "(\d+)"', said)[1]) < 20_000


PIECE, TOO_MUCH = "x" * 60_000, "over 4 million characters in one reply"


def endless(**fields):
    return raw(*repeated(f"data: {json.dumps(delta(**fields))}\n\n".encode()))


@table(
    stream=(raw(*repeated(b": " + b"x" * 60_000 + b"\n")), "a reply of over 64 MiB"),
    text=(endless(content=PIECE), TOO_MUCH),
    reasoning=(endless(reasoning_content=PIECE), TOO_MUCH),
    thinking=(endless(thinking_blocks=[{"thinking": PIECE}]), TOO_MUCH),
    arguments=(endless(tool_calls=[{"index": 0, "function": {"arguments": PIECE}}]), TOO_MUCH),
    event=(raw("data: ", *repeated(b"x")), "an event of over 8 MiB"),
    error=(fail(400, b"x" * (20 << 20)), "answered 400"),
    tool_calls=(calls(*(call("grep", pattern=str(n)) for n in range(5000))), "over 256 tool calls"),
    nesting=(
        Answer(tool_calls=(("bash", '{"a":' * 600 + "1" + "}" * 600),)),
        "nested over 64 levels",
    ),
    nesting_past_the_parser=(
        Answer(tool_calls=(("bash", '{"a":' * 500_000 + "1" + "}" * 500_000),)),
        "Not run: the arguments",
    ),
)
def test_model_replies(capped, row):
    reply, told = row
    said = capped.task(reply)
    assert told in said
    assert len(said) < 5000


def test_a_model_that_never_stops_or_never_recovers(capped):
    assert "Stopped after 100 turns" in capped.task(*(call("none", n=n) for n in range(1000)))
    assert "3 times in a row" in capped.task(*[call("list_directory")] * 1000)
    capped.fuse.configure(models={"deepseek-flash": {"retry_for": "1ms"}})
    assert "after 5 attempts" in capped.task(*[fail(503, headers={"retry-after": "0"})] * 1000)
    capped.fuse.configure(throughput={"session_tokens": 100_000})
    assert "session_tokens is 100000" in capped.task(
        *(call("none", n="x" * 99_000 + n) for n in "123456789")
    )


def test_agents_that_spawn_without_end(capped):
    def spawn(count):
        return calls(*(call("spawn_agent", label="a", task=str(n)) for n in range(count)))

    assert "nest 5 deep at most" in capped.task(*[spawn(1)] * 6)
    assert "The agent budget is spent" in capped.task(spawn(256))
    assert len(payloads(capped.events, "spawn.start")) == 64


@table(
    characters=("echo " + "x" * 100_000, "20,000 characters outside heredocs"),
    words=("echo" + " x" * 9000, "2,000 words and operators"),
    segments=("ls;" * 900, "200 segments"),
    nesting=("( " * 900 + "ls" + " )" * 900, "nested more than 16 deep"),
    shells=("eval " * 900 + "ls", "more than 4 shells"),
    programs=("env " * 900 + "ls", "more than 16 programs"),
    steps=("echo " + "{a,b}" * 900, "too many files or steps"),
    path=("cat " + "a/" * 9000, "longer than 4,096 characters"),
    links=("cat link0", "too many symbolic links"),
    possibilities=("".join(f"ls && a{n}=1;" for n in range(90)), "too many ways"),
)
def test_commands_past_the_gates_limits_ask(capped, row):
    command, told = row
    capped.prepare("for n in {0..50}; do ln -s link$((n + 1)) link$n; done")
    capped.task(bash(command), answers="nobody")
    decision, _ = payloads(capped.events, "permission.decision")
    (result,) = payloads(capped.events, "tool.result")
    assert told in json.dumps(decision)
    assert "needs approval" in result["result"]


@table(
    tree=("rm -r tree", "", "too large to look through"),
    classifier=(
        "python3 <<'END'\n" + "1\n" * 50_000 + "END",
        "kimi",
        "too long for the classifier",
    ),
)
def test_gray_commands(capped, row):
    command, classifier, told = row
    capped.fuse.configure(permissions={"mode": "auto", "auto": {"classifier_model": classifier}})
    capped.prepare("mkdir tree; touch tree/{1..6000}")
    capped.task(bash(command), answers="nobody")
    assert told in json.dumps(payloads(capped.events, "permission.decision"))
    assert (capped.fuse.workspace / "tree/1").exists()


NAME_MANY_HOSTS = """
import http.client, os, socket
proxy = "127.0.0.1", int(os.environ["HTTP_PROXY"].rpartition(":")[2])
for n in range(320):
    with socket.create_connection(proxy) as s:
        s.sendall(b"CONNECT h%d.invalid:443 HTTP/1.1\\r\\n\\r\\n" % n)
        reply = http.client.HTTPResponse(s)
        reply.begin()
        said = reply.read()
print(said)
"""
# The kernel refuses an ordinary user. For root, the sandbox ends them all.
START_PROCESSES = """
import os
try:
    for _ in range(6000): os.posix_spawn("/bin/sleep", ["sleep", "60"], {})
except BlockingIOError:
    exit("refused more than 4096 processes")
os.wait()
"""
ENDLESS_HEAD = """
import os, socket
s = socket.create_connection(("127.0.0.1", int(os.environ["HTTP_PROXY"].rpartition(":")[2])))
try:
    for _ in range(1000): s.sendall(b"x" * 2**20)
except OSError:
    pass
print(s.recv(1000))
"""


@table(
    command=("", bash("x" * (3 << 20)), "over 120000 bytes"),
    output_file=(
        "",
        calls(bash("head -c 600M /dev/zero"), bash("stat -c size=%s $FUSE_SCRATCH/output-*")),
        f"size={16 << 20}",
    ),
    output_files=(
        "",
        calls(*[bash("seq 20000")] * 40, bash("echo files=$(ls $FUSE_SCRATCH/output-* | wc -l)")),
        "files=16",
    ),
    path=("", call("read_file", path="x" * (3 << 20)), "at most 4096 characters"),
    options=("", call("ask_user", question="?", options=[{"label": "a"}] * 9000), "at most 9"),
    line=(LONG_LINE, call("read_file", path="big"), "[line cut]"),
    lines=("seq 1000000 > big", call("read_file", path="big"), "start_line=1001."),
    bytes=("seq 1000000 > big", call("read_file", path="big", end_line=10**9), "More follows"),
    edit=(LONG_LINE, call("edit_file", path="big", old_string="x", new_string=""), "than 16 MiB"),
    overwrite=(LONG_LINE, call("write_file", path="big", content=""), "larger than 16 MiB"),
    diff=("seq 2000000 > big", call("write_file", path="big", content=""), "diff is cut here"),
    nearest=(
        "seq -f %0900g 200 > big",
        call("edit_file", path="big", old_string=f"{7:0900}\n" * 100, new_string=""),
        "old_string is not in big",
    ),
    entries=("touch {1..6000}", call("list_directory"), "Only the first 1000 are shown"),
    matches=("seq 1000000 > big", call("grep", pattern="."), "Only the first 100 are shown"),
    most_matches=(
        "seq 1000000 > big",
        call("grep", pattern=".", max_results=10**9),
        "Only the first 1000 are shown",
    ),
    searched_line=(LONG_LINE, call("grep", pattern="0"), f'"big:1:{"0" * 400}"'),
    processes=("", python(START_PROCESSES), "more than 4096 processes"),
    temporary_files=("", bash("fallocate -l 100T /tmp/big"), "No space left"),
    proxy_request=("", python(ENDLESS_HEAD), "400 Bad Request"),
    calls_at_once=(
        "echo hello > small",
        calls(*[call("read_file", path="small")] * 255, call("grep", pattern="ell")),
        "small:1:hello",
    ),
    hidden_paths=("touch .env.{1..4000}", bash("ls"), "More than 1000 files need hiding"),
    directories=("mkdir -p {1..110}/{1..200}", bash("ls"), "only the first 20000 directories"),
    repositories=(
        f"for n in {{1..40}}; do mkdir $n; (cd $n; {REPOSITORY}); done",
        bash("echo served=$(ls */.git/HEAD | wc -l)"),
        "served=16",
    ),
    git_file=(f"{REPOSITORY}; truncate -s 4G .git/packed-refs", bash("ls"), "larger than 256 MiB"),
    git_depth=(f"{REPOSITORY}; mkdir -p .git/refs/{'a/' * 500}", bash("ls"), "or too deep"),
    snapshot=("truncate -s 30M {1..400}", bash("touch new"), "Too large or unreadable"),
)
def test_tools_and_the_sandbox(capped, row):
    files, reply, told = row
    capped.prepare(files)
    assert told in capped.task(reply)
    results = payloads(capped.events, "tool.result")
    assert max(len(result["result"]) for result in results) < 60_000
    assert capped.events[-1]["payload"] == {"status": "done", "content": "Done."}


def test_a_command_that_names_hosts_without_end(capped):
    capped.fuse.configure(permissions={"auto_approve": ["bash"]})
    capped.task(python(NAME_MANY_HOSTS), answers="nobody")
    assert "256 hosts at most" in payloads(capped.events, "tool.result")[0]["result"]


def test_a_result_takes_a_quarter_of_the_window(capped):
    capped.fuse.configure(models={"default": "small", "small": {"id": "m", "context_window": 8192}})
    said = capped.task(bash("seq 1000000"), lambda request: say(request["messages"][-1]["content"]))
    assert "left out to fit the context" in said
    assert len(capped.events[-1]["payload"]["content"]) < 8192


def test_undo_and_diff(capped):
    capped.task(bash("truncate -s 4G huge{1..3000}; seq 1000000 > text"))
    with capped.connect() as rpc:
        diff = rpc.call("loop.diff", loop_id=capped.loop_id)["diff"]
        undone = rpc.call("loop.undo", loop_id=capped.loop_id, apply=True)
    assert diff[1 << 20 :] == "\n[The rest is cut off.]\n"
    assert undone["changes"] == [{"path": "text", "action": "delete"}]
    assert len(undone["skipped"]) == 1000


def test_the_socket(capped):
    assert "over 4 million characters" in capped.task(task="x" * (15 << 20))
    with capped.connect() as rpc:
        for chunk in [*repeated(b"x"), b"\n"]:
            rpc.socket.sendall(chunk)
        assert rpc.read()["error"]["message"] == "The line is over 16 MiB."
        rpc.socket.sendall(b"[" * (15 << 20) + b"\n")
        assert rpc.read()["error"]["message"] == "The line is not JSON."

        capped.model.respond(lambda request: hang())
        loop_id = rpc.start("go")
        rpc.until("model.call.start")
        for _ in range(100):
            rpc.call("loop.send", loop_id=loop_id, input="more")
        for _ in range(300):
            with pytest.raises(RpcFailure, match="100 inputs are waiting"):
                rpc.call("loop.send", loop_id=loop_id, input="more")
        rpc.call("loop.cancel", loop_id=loop_id)


@table(
    task=(["-"], "the piped input is over 2 MiB"),
    batch=(["policy", "check", "--batch"], "longer than 4 MiB"),
    loop_server=(["loop-server"], "The line is over 16 MiB"),
    mcp_server=(["mcp-server"], "A message on stdin is over 16 MiB"),
    export=(["audit", "verify", "big"], "the file is damaged or no export"),
)
def test_commands_that_read_one_endless_line(capped, row):
    arguments, told = row
    capped.prepare(LONG_LINE)
    with open(capped.fuse.workspace / "big") as big:
        done = capped.run(*arguments, stdin=big, code=None)
    assert told in done.stdout + done.stderr


def test_calls_that_wait_for_the_mcp_server(capped):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    busy = {"name": "bash", "arguments": {"command": "sleep 600"}}
    requests = [("initialize", hello), *[("tools/call", busy)] * 300]
    server = capped.fuse.spawn("mcp-server", stdin=subprocess.PIPE, preexec_fn=cap_memory)
    for number, (method, params) in enumerate(requests):
        request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        print(json.dumps(request), file=server.stdin, flush=True)
    _, *refusals = (server.stdout.readline() for _ in range(200))
    server.terminate()
    server.wait(PATIENCE)
    assert all("100 calls are waiting" in line for line in refusals)


def test_the_gate_and_the_audit_table_cut_a_long_command(capped):
    line = json.dumps({"command": "x" * (3 << 20)})
    assert "128,000 characters" in capped.run("policy", "check", "--batch", input=line).stdout
    capped.task(bash("echo " + "x" * 100_000), answers="nobody")
    assert "x" * 101 not in (shown := capped.run("audit", "list", "--loop", capped.loop_id).stdout)
    assert "x" * 50 in shown


def test_the_shell(capped):
    capped.prepare("truncate -s 4G ~/.fuse/history.v1.jsonl; touch file{1..25000}")
    replies = iter([bash("seq 1000000"), say("Done.")])
    capped.model.respond(lambda request: next(replies))
    command = ["prlimit", f"--data={CAP}", FUSE]
    with Terminal(command, env=capped.fuse.env, cwd=capped.fuse.workspace) as shell:
        shell.wait_for("mode: ")
        shell.enter("count")
        assert len(shell.wait_for("Done.").splitlines()) < 40
        shell.type("@file1")
        shell.wait_for("file10")
    assert (capped.fuse.fuse_home / "history.v1.jsonl").stat().st_size < 1 << 20
