import threading

from tests.support.harness import payloads
from tests.support.scripted_model import call, calls, fail, hang, say


def spawn(label, **more):
    return call("spawn_agent", label=label, task=label, **more)


def task_of(request):
    return request["messages"][1]["content"]


def offered(request):
    return {tool["function"]["name"] for tool in request.get("tools", [])}


def play(model, **scripts):
    """Each agent's replies, by its task."""

    def respond(request):
        reply = scripts[task_of(request)].pop(0)
        return reply(request) if callable(reply) else reply

    model.respond(respond)


def test_children_run_together_and_one_failure_is_a_result(fuse, model):
    together = threading.Barrier(3, timeout=60)

    def meet(reply):
        return lambda request: (together.wait(), reply)[1]

    play(
        model,
        root=[calls(*map(spawn, "abc")), say("All done."), say("Still here.")],
        a=[meet(say("from a"))],
        b=[meet(fail(400, "b broke"))],
        c=[meet(say("from c"))],
    )

    events = fuse.events("root")

    a, b, c = (m["content"] for m in model.requests[-1]["messages"] if m["role"] == "tool")
    assert a == "from a\n\nagent budget: 3/64 used (61 remaining)"
    assert "b broke" in b
    assert c.startswith("from c")
    assert {(e["parent_id"], e["depth"]) for e in events} == {("", 0), ("root", 1)}

    fuse.run("--continue", "more")
    users = [m["content"] for m in model.requests[-1]["messages"] if m["role"] == "user"]
    assert users == ["root", "more"]


def test_an_empty_answer_and_bad_arguments_are_named_with_the_budget(fuse, model):
    play(model, root=[spawn("a"), call("spawn_agent", label="b"), say(".")], a=[say(" ")] * 3)

    empty, bad = (result["result"] for result in payloads(fuse.events("root"), "tool.result"))

    budget = "\n\nagent budget: 1/64 used (63 remaining)"
    assert empty.startswith("The agent failed")
    assert "sent an empty reply" in empty
    assert empty.endswith(budget)
    assert bad.startswith("Bad arguments")
    assert bad.endswith(budget)


def test_the_budget_is_permanent_and_outlasts_a_resume(fuse, model):
    fuse.configure(agents={"max_spawns": 2})
    play(
        model,
        root=[calls(*map(spawn, "abc")), say("."), spawn("d"), say(".")],
        a=[say("a")],
        b=[say("b")],
    )

    first = fuse.events("root")
    fuse.run("daemon", "stop")
    second = fuse.events("--continue", "again")

    assert len(payloads(first + second, "spawn.start")) == 2
    [refused] = payloads(second, "tool.result")
    assert refused["is_error"]
    assert refused["result"].endswith("\n\nagent budget: 2/2 used (0 remaining)")
    roots = [request for request in model.requests if task_of(request) == "root"]
    assert ["spawn_agent" in offered(request) for request in roots] == [True, False, False, False]


def test_one_slot_serves_a_whole_tree_and_depth_stops_at_five(fuse, model):
    fuse.configure(agents={"max_concurrent": 1})
    chain = {f"n{depth}": [spawn(f"n{depth + 1}"), say(f"up {depth}")] for depth in range(6)}
    play(model, **chain)

    events = fuse.events("n0")

    assert max(event["depth"] for event in events) == 5
    assert "5 deep" in payloads(events, "tool.result")[0]["result"]
    assert events[-1]["payload"]["content"] == "up 0"
    brakes = ["spawn_agent" not in offered(request) for request in model.requests]
    assert brakes == [False, *[True] * 10, False]


def test_a_child_can_only_narrow_its_tools(fuse, model):
    play(
        model,
        root=[spawn("a", tools=["read_file", "spawn_agent"]), say(".")],
        a=[calls(call("bash", command="ls"), spawn("b", tools=["bash"])), say(".")],
    )

    events = fuse.events("--mode", "off", "root")

    assert offered(model.requests[1]) == {"read_file", "spawn_agent"}
    used, widened, _ = payloads(events, "tool.result")
    assert "no tool 'bash'" in used["result"]
    assert "only have tools of yours" in widened["result"]


def test_asks_of_children_reach_the_user_and_one_grant_settles_its_like(fuse, model):
    touch = [call("bash", command="touch made"), say("ok")]
    play(model, root=[calls(spawn("a"), spawn("b")), say(".")], a=list(touch), b=list(touch))

    with fuse.connect() as rpc:
        loop_id = rpc.start("root")
        asks = [rpc.until("permission.decision", waiting=True) for _ in "ab"]
        rpc.call("loop.answer", loop_id=loop_id, ask_id=asks[0]["ask_id"], answer="session")
        rpc.until("permission.decision", ask_id=asks[1]["ask_id"], verdict="allow", layer="cache")
        rpc.until("loop.parked", status="done")

    assert {ask["label"] for ask in asks} == {"a", "b"}


def test_an_interrupt_ends_the_tree_and_the_conversation_goes_on(fuse, model):
    play(
        model, root=[spawn("a"), spawn("c"), say("Back.")], a=[spawn("b")], b=[hang()], c=[say("c")]
    )

    with fuse.connect() as rpc:
        loop_id = rpc.start("root")
        model.wait_for_requests(3)
        rpc.call("loop.interrupt", loop_id=loop_id)
        rpc.until("loop.parked", status="cancelled")
        ended = [(done["label"], done["err"]) for done in payloads(rpc.seen, "spawn.done")]
        rpc.call("loop.send", loop_id=loop_id, input="go on")
        rpc.until("loop.parked", content="Back.")

    assert ended == [("b", "cancelled"), ("a", "cancelled")]
    assert model.abandoned.wait(60)
