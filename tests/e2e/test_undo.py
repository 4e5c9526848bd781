"""Undo and checkpoints through the installed command, when things go wrong."""

import shutil
import signal
from contextlib import suppress

import psutil

from tests.e2e.test_faults import in_own_mounts
from tests.support.harness import payloads, wait_for
from tests.support.scripted_model import call, say

AUTONOMOUS = {"mode": "auto", "auto": {"trust_sandbox": True}}


def test_an_interrupted_undo_is_finished_by_the_next_even_after_a_question(fuse, model):
    (data := fuse.workspace / "data").mkdir()
    for number in range(3000):
        (data / str(number)).write_text(str(number))
    model.script(call("bash", command="rm -r data"), say("Gone."), say("An answer."))
    fuse.run("--mode", "off", "clean up")
    fuse.run("a question")

    undo = fuse.spawn("undo", "--yes")
    wait_for(data.exists)
    undo.send_signal(signal.SIGINT)
    assert "unfinished" in undo.communicate()[1]
    assert undo.returncode == 1

    assert "did not finish" in fuse.run("undo", "--yes").stdout
    assert {path.name: path.read_text() for path in data.iterdir()} == {
        str(number): str(number) for number in range(3000)
    }


def test_a_command_that_the_daemons_stop_ends_can_be_undone(fuse, model):
    model.script(call("bash", command="touch begun; sleep 600"))
    task = fuse.spawn("--mode", "off", "wait")
    wait_for((fuse.workspace / "begun").exists)
    fuse.run("daemon", "stop")
    task.communicate()
    assert "never ended" not in fuse.run("undo", "--yes").stdout
    assert not (fuse.workspace / "begun").exists()


def test_on_a_full_disk_a_change_asks_and_an_undo_stays_unfinished(fuse, model):
    fuse.configure(permissions=AUTONOMOUS)
    model.script(*[call("bash", command="rm -r data"), say("Done.")] * 2)

    refused, partial, whole = in_own_mounts(
        fuse,
        """cp ~/.fuse/config.yml ~; mount -t tmpfs -o size=8m,mode=700 none ~/.fuse
        cp ~/config.yml ~/.fuse; mount -t tmpfs -o size=16m none .; cd "$PWD"
        mkdir data; for n in 1 2 3; do head -c 4M /dev/urandom >data/$n; done; md5sum data/* >~/sums
        fuse go; fuse audit list; md5sum -c --quiet ~/sums && du -sm ~/.fuse/checkpoints; echo --
        mount -o remount,size=64m ~/.fuse; fuse go; head -c 10M /dev/zero >filler
        fuse undo --yes; echo "exit $?"; echo --
        rm filler; fuse undo --yes && md5sum -c --quiet ~/sums && ls -A data
        """,
    )

    assert "The checkpoint failed" in refused
    assert any("ask" in line and "checkpoint" in line for line in refused.splitlines())
    assert refused.splitlines()[-1].split()[0] == "1"
    assert "No space left" in partial
    assert partial.endswith("exit 1\n")
    assert whole.endswith("1\n2\n3\n")


def test_data_over_the_budget_is_named_and_its_deletion_asks(fuse, model):
    fuse.configure(permissions=AUTONOMOUS)
    (fuse.workspace / ".gitignore").write_text("data/\n")
    (fuse.workspace / "data").mkdir()
    with (fuse.workspace / "data/huge.bin").open("wb") as file:
        file.truncate(1 << 30)
    model.script(call("bash", command="touch data/new"), call("bash", command="rm -r data"))
    model.script(say("Done."))

    events = fuse.events("go")

    [notice] = payloads(events, "notice")
    assert "data/huge.bin" in notice["text"]
    decisions = payloads(events, "permission.decision")
    assert [decision["verdict"] for decision in decisions] == ["allow", "ask", "deny"]
    assert "data/huge.bin" in decisions[1]["reason"]
    assert (fuse.workspace / "data/huge.bin").exists()


def test_a_workspace_that_holds_the_home_directory_is_not_copied(fuse, model):
    fuse.configure(permissions=AUTONOMOUS)
    model.script(call("bash", command="touch new"), call("bash", command="rm new"), say("Done."))

    events = fuse.events("go", cwd=fuse.home)

    assert sum("no undo" in notice["text"] for notice in payloads(events, "notice")) == 1
    assert (fuse.home / "new").exists()
    assert not (fuse.fuse_home / "checkpoints").exists()


def test_one_task_is_undone_while_anothers_command_runs(fuse, model):
    slow = "until [ -e b ]; do sleep 0.05; done; python3 -c 'open(chr(97), chr(119))'; sleep 99"
    quick = "echo 1 >b; until [ -e a ]; do sleep 0.05; done"
    model.script(call("bash", command=f"touch started; {slow}"), call("bash", command=quick))
    model.script(say("Done."))
    fuse.spawn("--mode", "off", "task A")
    wait_for((fuse.workspace / "started").exists)
    fuse.run("--mode", "off", "task B")
    ids = {session["title"]: session["loop_id"] for session in fuse.lines("sessions", "--json")}
    first, second = ids["task A"], ids["task B"]

    shown = fuse.run("rewind", "1", "--resume", second, "--yes", code=1).stdout

    assert "leave   a (changed while another task's command ran too)" in shown
    assert sorted(path.name for path in fuse.workspace.iterdir()) == ["a", "started"]
    fuse.run("daemon", "stop")
    assert "never ended" not in fuse.run("rewind", "1", "--resume", first, code=1).stdout


def test_a_helper_that_started_while_the_model_thought_is_replaced_if_its_store_went(fuse, model):
    def helper_runs():
        with suppress(psutil.Error):
            family = fuse.daemon().children(recursive=True)
            return any(
                "checkpoints" in " ".join(p.cmdline()) for p in family if p.name() != "bwrap"
            )

    def think(request):
        wait_for(helper_runs)
        shutil.rmtree(fuse.fuse_home / "checkpoints")
        return call("bash", command="echo two >notes")

    model.script(call("bash", command="echo one >notes"), say("Done."), think, say("Done."))
    fuse.run("--mode", "off", "write")
    assert "checkpoint failed" not in fuse.run("--mode", "off", "write again").stderr
    assert (fuse.workspace / "notes").read_text() == "two\n"
    wait_for(lambda: not helper_runs())
    fuse.run("undo", "--yes")
    assert (fuse.workspace / "notes").read_text() == "one\n"
