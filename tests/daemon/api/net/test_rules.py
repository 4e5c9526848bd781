"""The network binding's rules, as pure functions."""

import json

import pytest

from fuse_daemon.api.net import messages
from fuse_daemon.api.net.address import names_loopback
from fuse_daemon.api.net.refusals import refusal
from fuse_daemon.api.net.server import callers_for
from fuse_daemon.core.config.sections.loop_server import AuthEntry, LoopServer
from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.events import Event
from fuse_daemon.core.validation import ValidationError
from fuse_daemon.services.identity.callers import DEV_CALLER, Tokens, principal_of
from fuse_daemon.services.store.base import StoreError


@pytest.mark.parametrize("addr", ["127.0.0.1:1", "127.8.9.1:1", "[::1]:1", "LocalHost:1"])
def test_the_dev_token_is_offered_on_loopback_by_one_command(addr):
    assert callers_for(LoopServer(), addr, dev=True) == (DEV_CALLER,)
    assert names_loopback(addr)
    with pytest.raises(FuseError, match="without tokens"):
        callers_for(LoopServer(), addr, dev=False)


@pytest.mark.parametrize(
    "addr",
    [":1", "0.0.0.0:1", "[::]:1", "192.0.2.1:1", "localhost.example.com:1", "a@localhost:1", "[:1"],
)
def test_the_dev_token_is_refused_elsewhere(addr):
    assert not names_loopback(addr)
    with pytest.raises(FuseError, match="without tokens"):
        callers_for(LoopServer(), addr, dev=True)


def test_the_dev_token_cannot_be_configured():
    with pytest.raises(FuseError, match="Everyone knows"):
        callers_for(LoopServer(auth=[{"token": "fuse-dev-token"}]), "192.0.2.1:1", dev=True)


def test_only_a_whole_bearer_token_names_a_caller():
    ada, blank = AuthEntry(token="sëcret", subject="ada"), AuthEntry(token="")
    tokens = Tokens([ada, blank])
    assert tokens.caller("Bearer sëcret") is tokens.caller("bearer  sëcret ") is ada
    assert principal_of(ada).remote
    for header in ("", "Bearer", "Bearer ", "sëcret", "Basic sëcret", "Bearer SËCRET", "Bearer së"):
        assert tokens.caller(header) is None


@pytest.mark.parametrize("origin", ["*", "null", "app.example.com", "https://example.com/app"])
def test_a_cors_origin_is_one_origin(origin):
    with pytest.raises(ValidationError, match="one origin"):
        LoopServer(cors_origins=[origin])


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (StoreError("/srv/private"), "unavailable"),
        (FuseError("/srv/private"), "failed_precondition"),
        (ExceptionGroup("", [KeyError("/srv/private")]), "internal"),
    ],
)
def test_the_servers_faults_are_not_described(error, code):
    assert refusal(error).code.value == code
    assert "private" not in refusal(error).message


def test_explanations_name_no_place_on_the_server():
    text = "http://gw.example:4000/v1 refused cloud/kimi. See /srv/fuse/config.yml or ~/.fuse/log."

    def shown(kind, payload, remote=True):
        event = Event(1, 0.9999999, "root", "", 0, 1, kind, payload)
        return json.loads(messages.event(event, remote).payload)

    hidden = "[hidden] refused cloud/kimi. See [hidden] or [hidden]."
    assert shown("error", {"err": text}) == {"err": hidden}
    assert shown("error", {"err": text}, remote=False) == {"err": text}
    assert shown("loop.finished", {"status": "error", "content": text})["content"] == hidden
    assert shown("loop.finished", {"status": "done", "content": text})["content"] == text
