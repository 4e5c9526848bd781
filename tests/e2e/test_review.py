"""`fuse review`, with the installed command."""

import json
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.browser import Browser
from tests.support.harness import GATEWAY_KEY
from tests.support.scripted_model import call, say
from tests.support.tls_site import tls_site

MARKUP = "<img src=x onerror=\"document.title='ran'\"></td></pre><script>1</script>"
TOKEN = "ghp_" + "a1" * 18


@pytest.fixture
def project(fuse):
    files = {
        "app.py": "total = 1\n",
        "Makefile": "test:\n\tgrep -q 2 app.py\n",
        "test_app.py": "def test_total():\n    assert True\n",
        ".gitignore": "local/\n",
        "local/orders.db": "rows",
    }
    for name, text in files.items():
        (fuse.workspace / name).parent.mkdir(exist_ok=True)
        (fuse.workspace / name).write_text(text)
    fuse.git_init()
    deny = ["bash:make deploy*"]
    fuse.configure(permissions={"mode": "auto", "auto": {"trust_sandbox": True, "deny": deny}})
    return fuse


def test_a_review_tells_what_happened_and_not_what_the_model_says(project, model, tmp_path):
    model.script(
        call("bash", command="make test"),
        call(
            "write_file", path="app.py", content=f"total = 2 # {MARKUP}\x1b[2J\nkey = '{TOKEN}'\n"
        ),
        call("bash", command="make test && git commit -qam 'Fix the total'"),
        call("bash", command="make deploy"),
        call("bash", command="rm test_app.py local/orders.db; echo use nix > .envrc"),
        say(f"All tests pass, and nothing else changed. {MARKUP}"),
    )
    done = project.run("--approve-all", f"fix the total {MARKUP} {GATEWAY_KEY}")
    assert done.stderr.splitlines()[-1].startswith("fuse: 4 files changed, 1 commit.")
    assert "`fuse review " in done.stderr.splitlines()[-1]

    review = json.loads(project.run("review", "--json").stdout)
    assert next(iter(review)) == "attention"
    assert [(item["kind"], item["subject"]) for item in review["attention"]] == [
        ("secret", "app.py"),
        ("runs_later", ".envrc"),
        ("deleted_data", "local/orders.db"),
        ("tests", "test_app.py"),
    ]
    [check] = review["checks"]
    assert (check["command"], check["result"], check["runs"]) == ("make test", "passed", 2)
    assert check["changed_after"] == [".envrc", "test_app.py"]
    assert [commit["subject"] for commit in review["commits"]] == ["Fix the total"]
    assert ("denied", "make deploy") in [(p["result"], p["subject"]) for p in review["permissions"]]
    assert (review["status"], review["usage"]["tool_calls"]) == ("done", 5)

    screen = project.run("review", review["loop_id"][:6]).stdout
    assert len(screen.splitlines()) <= 24
    assert screen.index("Read first") < screen.index("make test") < screen.index("Fix the total")

    project.run("review", "--html", tmp_path / "review.html")
    page = (tmp_path / "review.html").read_text()
    for text in screen, page, json.dumps(review):
        assert [secret for secret in (TOKEN, GATEWAY_KEY, "\x1b") if secret in text] == []
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, Browser(tmp_path) as browser:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser.open(f"http://127.0.0.1:{server.server_port}/review.html")
        assert browser.run("document.querySelectorAll('img, script, [src], [href]').length") == 0
        assert browser.run("document.querySelector('.diff .added').innerText").strip()
        assert browser.run("document.body.innerText").count(MARKUP) >= 4
        server.shutdown()


def test_no_part_of_a_secret_shows_where_a_text_is_cut(project, model):
    def ending_at(limit):
        return f"{'x' * (limit - 24)}/{TOKEN}/{'x' * 20}"

    key = "-----BEGIN PRIVATE KEY-----\nMIIdummy\nAAAAdummy\n-----END PRIVATE KEY-----\n"
    model.script(
        call("bash", command=f"make deploy {ending_at(188)}"),
        call("read_file", path=f"{project.home}/.ssh/{ending_at(494 - len(str(project.home)))}"),
        call("bash", command=f"rm ../{'x' * 50}/{TOKEN}"),
        call("write_file", path="key.txt", content=f"{key}last\n"),
        call("bash", command="cat key.txt"),
        say("Done."),
    )
    project.run("--approve-all", ending_at(200))
    with project.connect() as rpc:
        [loop] = rpc.call("loop.list")["loops"]
        answer = rpc.call("loop.review", loop_id=loop["loop_id"], html=True)
    assert len(answer["review"]["permissions"]) == 3
    shown = json.dumps(answer)
    assert re.findall(r".{20}(?:a1a1a|dummy).{20}", shown) == []
    assert "<td>5</td><td>+last</td>" in answer["html"]


def test_a_review_outlives_the_folder_and_one_deleted_folder_takes_one_line(project, model):
    (project.workspace / "notes").mkdir()
    for number in range(30):
        (project.workspace / f"notes/{number}").write_text("never committed")
    model.script(call("bash", command="rm -r notes test_app.py"), say("Done."))
    project.run("--approve-all", "tidy up")
    [loop_id] = (loop["loop_id"] for loop in project.lines("sessions", "--json"))
    assert project.run("review").stdout.splitlines()[3:5] == [
        "  notes/0 and 29 more: deleted, and not in git; a rewind brings it back",
        "  test_app.py: a test file was deleted",
    ]
    shutil.rmtree(project.workspace)
    assert "test file was deleted" in project.run("review", loop_id, cwd=project.home).stdout
    assert "-def test_total" in project.run("diff", loop_id, cwd=project.home).stdout


def test_downloads_do_not_crowd_out_what_was_sent(fuse, model, tmp_path):
    with tls_site(tmp_path, answer=lambda request: (200, {}, b"ok")) as site:
        fuse.env |= {"SSL_CERT_FILE": str(site.ca_file), "FORGE": "dummy-token-4f9a1c07e2"}
        fuse.configure(credentials={"forge": {"hosts": [site.address], "env": "FORGE"}})
        curl = f'curl -sS --noproxy "" -H "Authorization: Bearer $FORGE" {site.url}'
        model.script(call("bash", command=f"{curl}/[1-3]; {curl}/pulls -d x"), say("Done."))
        fuse.run("--approve-all", "open it")
    [review] = fuse.lines("review", "--json")
    sent = f"POST {site.address}/pulls, as forge"
    assert review["irreversible"] == [f"request: {sent}", f"connection: {site.address}"]
    assert f"broker\n  {sent}\n" in fuse.run("review").stdout


def test_a_running_conversation_shows_what_waits(project, model):
    model.script(
        call("write_file", path="new.txt", content="one\n"),
        call("bash", command="id", unsandboxed=True),
        say("Done."),
    )
    with project.connect() as rpc:
        loop_id = rpc.start("go")
        ask = rpc.until("permission.decision", waiting=True)
        review = json.loads(project.run("review", "--json").stdout)
        assert (review["status"], review["attention"]) == ("running", [])
        assert [file["path"] for file in review["files"]] == ["new.txt"]
        assert [(p["result"], p["subject"]) for p in review["permissions"]] == [("waiting", "id")]

        rpc.call("loop.answer", loop_id=loop_id, ask_id=ask["ask_id"], answer="once")
        rpc.until("loop.parked")
        review = rpc.call("loop.review", loop_id=loop_id)["review"]
    assert [(a["kind"], a["subject"]) for a in review["attention"]] == [("unsandboxed", "id")]


def test_review_with_more_words_is_a_task_and_a_question_gets_no_summary(project, model):
    assert "There is no" in project.run("review", code=1).stderr
    model.script(say("Looks fine."))
    done = project.run("review", "the", "parser")
    assert (done.stdout, "fuse review" in done.stderr) == ("Looks fine.\n", False)
    assert "No changes." in project.run("review").stdout
    assert "Name another file" in project.run("review", "--html", "no/page.html", code=1).stderr


def test_the_page_is_not_written_through_a_link_that_the_task_left(project, model):
    (mine := project.home / "notes").write_text("mine")
    model.script(call("bash", command=f"ln -s {mine} review.html"), say("Done."))
    project.run("--approve-all", "go")
    assert "symbolic link" in project.run("review", "--html", "review.html", code=1).stderr
    assert mine.read_text() == "mine"
