"""How long the model's first text takes to reach an editor."""

import statistics
import tempfile
import time
from contextlib import closing

from bench.report import figure
from tests.support.editor import Editor
from tests.support.harness import Fuse
from tests.support.scripted_model import ScriptedModel, say

RUNS = 41


def first_text_seconds(editor, model):
    sent = []

    def respond(request):
        time.sleep(0.05)  # As a model thinks, so that the earlier events are out of the way.
        sent.append(time.perf_counter())
        return say("Hello.")

    model.respond(respond)
    prompt = editor.start_prompt("hi")
    while "agent_message_chunk" not in editor.process.stdout.readline():
        pass
    seconds = time.perf_counter() - sent[0]
    assert editor.result(prompt) == {"stopReason": "end_turn"}
    return seconds


def main():
    with (
        tempfile.TemporaryDirectory() as root,
        ScriptedModel(record=False) as model,
        closing(Fuse(root, model.url)) as fuse,
    ):
        editor = Editor(fuse)
        editor.new()
        times = [first_text_seconds(editor, model) * 1e3 for _ in range(RUNS)]
    name, worst = "From the model's first text to the editor", f"worst {max(times):.1f}"
    figure(name, statistics.median(times), "ms", at_most=10, detail=worst)


if __name__ == "__main__":
    main()
