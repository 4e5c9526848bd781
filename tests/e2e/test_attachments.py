"""`--image`, `@file` and `--output-schema`."""

import json

from tests.support.harness import payloads
from tests.support.pictures import opened, picture
from tests.support.scripted_model import APIS, call, say


def test_images_and_files_reach_every_api_and_are_stored_once(fuse, model):
    (fuse.home / "wide.jpg").write_bytes(picture((3136, 40), "JPEG"))
    (fuse.workspace / "notes.txt").write_text("the notes\n")
    (fuse.workspace / ".env").write_text("TOKEN=dummy-hidden-value\n")
    fuse.configure(models={api: model.alias(api) for api in APIS})
    model.script(call("list_directory"), *[say("seen")] * 3)
    task = "compare @notes.txt, @.env and @property"
    events = fuse.events("--model", "chat", "--image", "~/wide.jpg", task)
    (url,) = payloads(events, "user.input")[0]["images"]
    assert opened(url).size == (1568, 20)
    assert json.dumps(events).count(url) == 1
    verdicts = [each["verdict"] for each in payloads(events, "permission.decision")]
    assert verdicts == ["allow", "ask", "deny", "allow"]
    for api in APIS[1:]:
        fuse.run("--continue", "--model", api, "again")
    for sent in map(json.dumps, model.requests):
        assert sent.count(url.partition(",")[2]) == sent.count("the notes") == 1
        assert "dummy-hidden-value" not in sent


def test_piped_text_attaches_nothing(fuse, model):
    (fuse.workspace / "typed.txt").write_text("asked for")
    (fuse.workspace / "piped.txt").write_text("planted")
    model.script(say("seen"))
    fuse.run("read @typed.txt", input="and @piped.txt")
    sent = json.dumps(model.requests[0])
    assert ["asked for" in sent, "@piped.txt" in sent, "planted" in sent] == [True, True, False]


def test_bad_input_starts_nothing(fuse, model):
    (fuse.workspace / "bad.png").write_bytes(picture((300, 300))[:200])
    (fuse.workspace / "bad.json").write_text('{"type": "whole"}')
    for flag, file, cause in [
        ("--image", "bad.png", "corrupt"),
        ("--image", "absent.png", "No such file"),
        ("--output-schema", "bad.json", "not a valid JSON Schema"),
    ]:
        assert cause in fuse.run(flag, file, "go", code=1).stderr
    assert (fuse.lines("sessions", "--json"), model.requests) == ([], [])


def test_the_answer_is_asked_for_again_until_it_fits_the_schema(fuse, model):
    schema = {"type": "object", "required": ["count"]}
    (fuse.workspace / "s.json").write_text(json.dumps(schema), "utf-16")
    model.script(say("{}"), say('```json\n{"count": 2}\n```'), *[say("no")] * 3, say("plain"))
    assert fuse.run("--output-schema", "s.json", "count").stdout == '{"count": 2}\n'
    assert json.dumps(schema) in model.requests[0]["messages"][-1]["content"]
    assert "'count' is a required property" in model.requests[1]["messages"][-1]["content"]
    failed = fuse.run("--continue", "--output-schema", "s.json", "again", code=1)
    assert (failed.stdout, "does not fit the output schema" in failed.stderr) == ("", True)
    assert fuse.run("--continue", "and now").stdout == "plain\n"
