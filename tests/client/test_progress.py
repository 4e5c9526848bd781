"""A one-shot task says each thing once."""

from fuse_client.display.progress import ProgressPrinter
from fuse_daemon.features.workspace.jobs import stopped_notice


def show(capsys, *events):
    progress = ProgressPrinter("loop")
    for kind, payload, depth in events:
        progress.show({"kind": kind, "payload": payload, "depth": depth})
    return capsys.readouterr().err


def test_a_job_that_the_tasks_end_stopped_is_named_once(capsys):
    ends = [{"id": 1, "status": "was stopped", "command": name} for name in ("serve", "watch")]
    notice = "notice", {"text": stopped_notice(["serve"])}, 0
    shown = show(capsys, notice, *(("job.end", end, 0) for end in ends))
    assert (shown.count("serve"), shown.count("watch")) == (1, 1)


def test_a_subagents_failure_is_shown_once(capsys):
    failed = {"name": "spawn_agent", "is_error": True}
    results = [failed | {"result": text} for text in ("It failed: too dear.", "other")]
    error = "error", {"err": "too dear"}, 1
    shown = show(capsys, error, *(("tool.result", result, 0) for result in results))
    assert (shown.count("too dear"), shown.count("other")) == (1, 1)
