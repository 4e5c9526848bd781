"""A change that cannot apply is refused with no prompt, if the reason gives nothing away."""

import anyio
import pytest

from fuse_daemon.core.errors import BadRequest, NotFound, Unavailable
from fuse_daemon.core.principal import LOCAL_USER
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.engine.gate.approval import Approvals
from fuse_daemon.engine.gate.approval_mode import ApprovalMode
from fuse_daemon.engine.gate.asks import Answer, Asks
from fuse_daemon.engine.gate.gate import LoopGate
from fuse_daemon.engine.gate.recorder import Recorder
from fuse_daemon.engine.tool import CallContext
from fuse_daemon.services.audit.base import AuditQuery
from tests.policy.gate import Gate, settings
from tests.support.scripted_model import call
from tests.support.stores import TTL, Site, loop

pytestmark = pytest.mark.anyio
QUOTE = "old_string is not there. The nearest line is: hush"


@pytest.fixture
def edit(tmp_path):
    """Gives the ruling, whether the user was asked (who says no), and the audit records."""

    async def run(path, failure, **fields):
        asks, asked = Asks(), []

        async def emit(draft, joint):
            await store.append(lease, [draft], joint=joint)
            if draft.payload.get("waiting"):
                asked.append(draft)
                asks.answer(draft.payload["ask_id"], Answer("no"))

        async def preview(args):
            raise failure

        async with Site(tmp_path / "store").open() as (store, log):
            lease, place = await store.create_loop(loop(), TTL), Gate(tmp_path).place
            recorder = Recorder(log, lease, emit, Secrets(), LOCAL_USER, "local", place)
            approvals = Approvals(recorder, asks, True, None, None, ())
            config = settings(**{"mode": "smart"} | fields)
            gate = LoopGate(config, recorder, approvals, None, ApprovalMode.WAIT, contained=True)
            args = {"path": path, "old_string": "a", "new_string": "b"}
            with anyio.fail_after(60):
                ruling = await gate.decide("edit_file", args, CallContext("1"), preview=preview)
            return ruling, bool(asked), await log.decisions(AuditQuery())

    return run


@pytest.mark.parametrize("kind", [BadRequest, NotFound])
async def test_the_model_is_told_why_and_the_call_is_audited(edit, kind):
    ruling, asked, records = await edit("README.md", kind(QUOTE))
    assert (ruling.allowed, ruling.reason, asked) == (False, QUOTE, False)
    assert [(r["verdict"], r["decided_by"], r["answers"]) for r in records] == [
        ("ask", "policy", None),
        ("deny", "policy", 1),
    ]
    assert "hush" not in str(records)


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (".env", {}),
        ("~/.ssh/config", {}),
        ("README.md", {"mode": "prompt-all"}),
        ("README.md", {"disabled": ["read_file"]}),
        ("README.md", {"always_prompt": ["read_file:README.md"]}),
        ("README.md", {"always_prompt": ["edit_file"]}),
    ],
)
async def test_a_file_that_is_guarded_is_not_quoted(edit, path, fields):
    ruling, asked, _ = await edit(path, BadRequest(QUOTE), **fields)
    assert asked
    assert "hush" not in ruling.reason


async def test_a_failure_that_may_pass_still_asks(edit):
    _, asked, _ = await edit("README.md", Unavailable("The sandbox is restarting."))
    assert asked


def test_the_user_is_asked_only_about_the_edit_that_applies(fuse, model):
    (fuse.workspace / "a.txt").write_text("old\n")
    edits = [call("edit_file", path="a.txt", old_string=old, new_string="b") for old in "xo"]
    model.script(*edits)
    with fuse.connect() as rpc:
        rpc.start("edit", answers="wait")
        assert rpc.until("permission.decision", waiting=True)["args"]["old_string"] == "o"
    assert "old_string is not in a.txt" in model.requests[-1]["messages"][-1]["content"]
