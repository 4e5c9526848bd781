"""The redaction marker never takes a secret's place in a file."""

from tests.support.harness import GATEWAY_KEY, payloads
from tests.support.scripted_model import call, calls, say

SEEN = "key = '[redacted]'\n"


def results(fuse, model, *requested, flags=()):
    model.script(calls(*requested), say("Done."))
    return payloads(fuse.events("--mode", "off", *flags, "work"), "tool.result")


def patch(body):
    return call("apply_patch", patch=f"*** Begin Patch\n{body}*** End Patch")


def test_a_hidden_key_survives_every_way_of_writing_it_back(fuse, model):
    fuse.env |= {"SORT_KEY": "created_at", "ODD_TOKEN": "write_file"}
    source, notes = fuse.workspace / "query.py", fuse.workspace / "notes.md"
    source.write_text(original := f"key = '{GATEWAY_KEY}'\nname = 'created_at'\n")
    write_back = call("write_file", path="query.py", content=f"{SEEN}more = 1\n")

    literal, read, *refused, reread, rewritten, edited = results(
        fuse,
        model,
        call("write_file", path="notes.md", content="Keys show as [redacted].\n"),
        call("read_file", path="query.py"),
        write_back,
        call("write_file", path="moved.py", content='KEY = "[redacted]"\n'),
        call("edit_file", path="query.py", old_string="name =", new_string=f"{SEEN}name ="),
        call("edit_file", path="query.py", old_string=SEEN, new_string=f"{SEEN}more = 1\n"),
        call("bash", command=f"cat > query.py <<'EOF'\n{SEEN}EOF"),
        patch(f"*** Add File: query.py\n+{SEEN}"),
        patch(f"*** Update File: query.py\n-{SEEN}+{SEEN}+more = 1\n"),
        call("read_file", path="notes.md"),
        call("write_file", path="notes.md", content="Keys show as [redacted].\nMore.\n"),
        call("edit_file", path="notes.md", old_string="as [redacted]", new_string="[redacted]"),
    )
    assert "name = 'created_at'" in read["result"]
    assert SEEN in read["result"]
    assert [r["is_error"] for r in (literal, reread, rewritten, edited)] == [False] * 4
    assert notes.read_text() == "Keys show [redacted].\nMore.\n"

    fuse.run("daemon", "stop")
    refused += results(fuse, model, write_back, flags=["--continue"])
    assert ["in place of a secret" in result["result"] for result in refused] == [True] * 8
    assert source.read_text() == original
    assert not (fuse.workspace / "moved.py").exists()
    denied = fuse.lines("audit", "list", "--json", "--verdict", "deny", "--tool", "write_file")
    assert len(denied) == 3


def test_a_sample_file_with_the_marker_does_not_open_the_way_to_the_real_key(fuse, model):
    (fuse.workspace / "query.py").write_text(original := f"key = '{GATEWAY_KEY}'\n")
    (fuse.workspace / "README.md").write_text("key = '[redacted]'\n")
    reads = [call("read_file", path=path) for path in ("query.py", "README.md")]
    write = call("write_file", path="query.py", content="key = '[redacted]'\nmore = 1\n")
    assert "in place of a secret" in results(fuse, model, *reads, write)[-1]["result"]
    assert (fuse.workspace / "query.py").read_text() == original
