"""Grants through the installed command: who can give one, and how long it lasts."""

import yaml

from tests.support.harness import payloads
from tests.support.scripted_model import call, say
from tests.support.workspace import put, web_server


def test_a_grant_needs_a_person_and_survives_a_resume(fuse, model):
    fuse.configure(permissions={"mode": "auto", "auto_approve": ["bash"]})
    saved = put(fuse.home / "data/file", "shared ").parent
    wants = call("request_access", reason="for the output", write="~/out")
    model.script(wants, say("done"))
    (refused,) = payloads(fuse.events("--approve-all", "--mode", "off", "go"), "tool.result")
    assert "only the local user" in refused["result"]

    with web_server({"/": b"port "}) as service, web_server({"/": b"host"}) as mirror:
        fetch = f"curl -sS --noproxy '' 127.0.0.1:{mirror.port}"
        keeps = call("request_access", reason="for tests", read="~/data", host_port=service.port)
        model.script(wants, keeps, call("bash", command=fetch), say("done"))
        with fuse.connect() as rpc:
            loop_id = rpc.start("go", interactive=False)
            for answer in ("once", "always", "session"):
                ask = rpc.until("permission.decision", waiting=True)
                rpc.call("loop.answer", loop_id=loop_id, ask_id=ask["ask_id"], answer=answer)
            rpc.until("loop.finished")
        config = yaml.safe_load((fuse.fuse_home / "config.yml").read_text())
        assert config["projects"][str(fuse.workspace)]["sandbox"] == {
            "read_roots": [str(saved)],
            "network": {"host_ports": [service.port]},
        }
        assert [grant["access"] for grant in payloads(rpc.seen, "access.grant")] == [
            *("write", "read", "host_port")
        ]

        fuse.configure(permissions={"mode": "auto", "auto_approve": ["bash"]})
        fuse.run("daemon", "stop")
        use = call("bash", command=f"cat ~/data/file; curl -sS localhost:{service.port}; {fetch}")
        write = call("write_file", path="~/out/result", content="kept")
        model.script(use, write, say("done"), use, say("done"))
        results = payloads(fuse.events("--continue", "again"), "tool.result")
        assert results[-2]["result"] == "shared port host"
        assert (fuse.home / "out/result").read_text() == "kept"
        (other,) = payloads(fuse.events("another conversation"), "tool.result")
    assert not any(word in other["result"] for word in ("shared port", "port host"))
    assert len(service.seen) == 1
    assert len(mirror.seen) == 2
