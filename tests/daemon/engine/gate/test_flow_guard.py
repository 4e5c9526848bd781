import pytest

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.principal import LOCAL_USER
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.engine.gate.approval import Approvals
from fuse_daemon.engine.gate.approval_mode import ApprovalMode
from fuse_daemon.engine.gate.asks import Asks
from fuse_daemon.engine.gate.flow_guard import FlowGuard
from fuse_daemon.engine.gate.gate import LoopGate
from fuse_daemon.engine.gate.recorder import Recorder
from fuse_daemon.engine.tool import CallContext
from fuse_policy.types import Place
from tests.policy.gate import Gate, settings
from tests.support.events import event
from tests.support.stores import TTL, Site, loop

pytestmark = pytest.mark.anyio

NOWHERE = Place(*["/nowhere"] * 5)


@pytest.mark.parametrize("answers", [ApprovalMode.NOBODY, ApprovalMode.UNATTENDED])
async def test_a_connection_that_is_being_allowed_as_the_mark_comes_is_refused(tmp_path, answers):
    verdicts = []

    async def emit(draft, joint):
        await store.append(lease, [draft], joint=joint)
        verdicts.append(draft.payload["verdict"])
        flow.observe(event("flow.mark", source="the page X"))

    flow = FlowGuard(Config(), NOWHERE, Secrets(), emit, lambda: True)
    async with Site(tmp_path / "store").open() as (store, log):
        lease, place = await store.create_loop(loop(), TTL), Gate(tmp_path).place
        recorder = Recorder(log, lease, emit, Secrets(), LOCAL_USER, "local", place)
        approvals = Approvals(recorder, Asks(), True, None, None, ())
        config = settings(network_allow=["a.example"])
        gate = LoopGate(config, recorder, approvals, None, answers, contained=True, flow=flow)
        ruling = await gate.review("network", {"host": "a.example", "port": 443}, CallContext("1"))
    assert (ruling.allowed, verdicts) == (False, ["allow", "ask", "deny"])
    assert "the page X" in ruling.reason


async def test_a_long_source_is_cut_with_no_part_of_a_secret_left():
    drafts, secret = [], "dummy-token-4f9a1c07e2"

    async def emit(*more):
        drafts.extend(more)

    flow = FlowGuard(Config(), NOWHERE, Secrets([secret]), emit, lambda: True)
    url = f"https://a.example/{'x' * 165}{secret * 9}"
    flow.observe(event("permission.decision", tool="web_fetch", verdict="allow", command=url))
    await flow.begin_request()
    source = drafts[0].data.source
    assert source.startswith("the page https://a.example/x")
    assert (len(source), "dummy" in source) == (201, False)
