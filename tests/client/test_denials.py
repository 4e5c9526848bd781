from fuse_client.display.denials import InnerDenials


def event(kind, **payload):
    return {"kind": kind, "node_id": "root", "depth": 0, "payload": payload}


def denial(tool, command, by="policy"):
    facts = {"verdict": "deny", "reason": "A rule.\nMore.", "decided_by": by}
    return event("permission.decision", tool_call_id="1", tool=tool, command=command, **facts)


def test_only_what_no_call_shows_and_the_user_did_not_deny_is_named_once_a_request():
    denials = InnerDenials()
    denials.line(event("tool.call", id="1", name="bash"))
    assert denials.line(denial("bash", "ls")) == ""
    assert denials.line(denial("network", "a:1", by="human")) == ""
    for _ in range(2):
        assert denials.line(denial("network", "a:1")) == "Denied network a:1: A rule."
        assert denials.line(denial("network", "a:1")) == ""
        denials.line(event("user.input"))


def test_a_flood_ends_with_a_pointer_to_the_review():
    denials = InnerDenials()
    lines = [line for port in range(50) if (line := denials.line(denial("network", f"a:{port}")))]
    assert len(lines) == 21
    assert "fuse review" in lines[-1]
