import signal

from tests.client.screens import idle
from tests.support.scripted_model import call, say

WAIT = "until [ -e go ]; do sleep .02; done"


def test_the_shell_shows_output_as_it_comes_and_an_interrupt_keeps_it(fuse, model, shell):
    model.script(call("bash", command=r"seq 101 108; printf '1%%\r9%%'; sleep 999"), say("Seen."))
    screen = shell("--approve-all")
    screen.enter("build")
    assert "│ 104" not in screen.wait_for("│ 105", "│ 108", "│ 9%")
    screen.press("Escape")
    assert "│ 101" in screen.wait_for("Interrupted.")
    screen.enter("and?")
    screen.wait_until(lambda text: "Seen." in text and idle(text))
    result = model.requests[-1]["messages"][-2]["content"]
    assert result.startswith("101\n102\n")
    assert "interrupted" in result


def test_a_task_prints_each_line_once_as_it_comes(fuse, model):
    model.script(
        call("bash", command=f"echo one; {WAIT}; printf 'tw\\rtwo'; exit 3"),
        call("bash", command="echo three; sleep 999"),
    )
    task = fuse.spawn("--approve-all", "build")
    lines = [task.stderr.readline() for _ in range(2)]
    (fuse.workspace / "go").touch()
    lines += [task.stderr.readline() for _ in range(4)]
    task.send_signal(signal.SIGINT)
    assert [line for line in [*lines, *task.stderr] if line[0] != "•"] == [
        "  │ one\n",
        "  │ two\n",
        "  [Exit code 3.]\n",
        "  │ three\n",
        "fuse: cancelled.\n",
    ]


def test_an_approved_command_is_printed_once_and_its_job_is_listed(fuse, model, shell):
    model.script(call("bash", command="seq 201 209 && cat >kept", background=True), say("On."))
    screen = shell(columns=80)
    screen.enter("serve")
    screen.wait_for("[y] yes")
    screen.press("y")
    text = screen.wait_until(lambda text: "On." in text and idle(text))
    assert text.count("cat >kept") == 1
    assert "cat >kept (you allowed it once)" in text
    screen.enter("/jobs")
    listed = screen.wait_for("Job 1 is running  seq").partition("Job 1 is running")[2]
    assert "│ 209" in listed
    assert "│ 204" not in listed
    screen.press("C-o")
    screen.wait_until(lambda text: "│ 204" in text.partition("Job 1 is running")[2])
