from pathlib import Path

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fuse_policy.fetch
from fuse_policy.fetch.floor import judge_fetch
from fuse_policy.fetch.url import parse_url
from fuse_policy.patterns import validate_pattern
from fuse_policy.types import Call, Concern, Mode, Pattern, Settings


def judge(url, mode="auto", grants=(), private_hosts=(), **rules):
    patterns = {key: (Pattern(text, "config.yml"),) for key, text in rules.items()}
    config = Settings(Mode(mode), private_hosts=private_hosts, **patterns)
    return judge_fetch(Call("web_fetch", {"url": url}), config, grants)


@pytest.mark.parametrize(
    "url",
    [
        "https://docs.python.org/3/?q=x",
        "HTTPS://GitHub.COM./a",
        "https://user:pass@github.com/",
        "https://en.wikipedia.org/wiki/Köln",
        "https://www.bbc.co.uk/news",
        "https://www.gov.uk/",
        "https://raw.githubusercontent.com/a/b/main/c",
    ],
)
def test_known_good_hosts_pass_in_auto_only(url):
    assert (judge(url).verdict, judge(url).layer) == ("allow", "fetch_floor")
    assert (judge(url, "smart").verdict, judge(url, "smart").gray) == ("ask", False)


@pytest.mark.parametrize(
    "url",
    [
        "https://github.com.evil.example/",
        "https://github.com@evil.example/",
        "https://evil.example/github.com",
        "https://evil.example#@github.com",
        "https://notgithub.com/",
        "https://g\u0456thub.com/",
        "https://github.com:8443/",
        "https://evil.co.uk/",
        "https://someone.github.io/",
        "https://someone.cdn.cloudflare.net/",
        "https://someone.app.os.fedoraproject.org/",
        "https://someone.wordpress.com/",
        "https://bucket.s3.amazonaws.com/",
        "https://script.google.com/macros/s/x/exec",
        "https://docs.google.com/forms/d/x/formResponse",
        "https://web.archive.org/save/https://evil.example/",
        "https://bit.ly/x",
        "https://pastebin.com/x",
        "https://paste.apache.org/x",
        "https://x.ngrok.io/",
        "https://93.184.215.14/",
        "https://[2606:4700::1111]/",
    ],
)
def test_look_alikes_and_hosts_that_strangers_read_go_to_the_classifier(url):
    decision = judge(url)
    assert (decision.verdict, decision.gray, decision.concerns) == ("ask", True, frozenset())


@pytest.mark.parametrize("mode", list(Mode))
@pytest.mark.parametrize(
    "host",
    [
        *("127.0.0.1", "127.0.0.1.", "localhost", "LOCALHOST.", "a.localhost", "0.0.0.0"),
        *("10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.169.254", "100.64.0.1", "224.0.0.1"),
        *("[::1]", "[::]", "[fe80::1]", "[fd00::1]", "[::ffff:127.0.0.1]", "[64:ff9b::a00:1]"),
        *("[2002:7f00:1::]", "127.1", "2130706433", "0x7f.0.0.1", "0177.0.0.1"),
        "\uff11\uff12\uff17\u30020\u30020\u30021",
    ],
)
def test_private_addresses_are_refused_in_every_mode(host, mode):
    assert judge(f"http://{host}/", mode, auto_approve="web_fetch").verdict == "deny"


def test_private_hosts_opens_one_port():
    listed = ("127.0.0.1:8080", "[::1]:8080")
    assert judge("http://127.0.0.1:8080/", "off", private_hosts=listed).verdict == "allow"
    assert judge("http://[::1]:8080/", "smart", private_hosts=listed).verdict == "ask"
    refusal = judge("http://127.0.0.1:8081/", "off", private_hosts=listed)
    assert refusal.verdict == "deny"
    assert "`127.0.0.1:8081` to research.private_hosts" in refusal.reason


@pytest.mark.parametrize(
    "url",
    [
        *(None, 7, "", "github.com", "file:///etc/passwd", "ftp://github.com/", "https://"),
        *("https://a b/", "https://github.com\\@x.example/", "https://github.com/\r\nX: y"),
        *("https://github.com:0/", "https://github.com:99999/", "https://[::1/", "https://a..b/"),
        pytest.param("https://github.com/" + "a" * 9000, id="long"),
        pytest.param("https://github.com/\ud800", id="surrogate"),
    ],
)
def test_a_malformed_url_is_denied(url):
    assert (judge(url, "off").verdict, judge(url, "off").layer) == ("deny", "parse")


@pytest.mark.parametrize("url", ["https://github.com/a", "https://x@GITHUB.com.:443/a"])
def test_fetch_deny_and_fetch_ask_beat_every_approval(url):
    approved = {"grants": {"web_fetch:github.com"}, "auto_approve": "web_fetch"}
    denied = judge(url, fetch_deny="GitHub.com", fetch_ask="github.com", **approved)
    assert (denied.verdict, denied.rule, denied.source) == ("deny", "GitHub.com", "config.yml")
    asked = judge(url, fetch_ask="git*.com", **approved)
    assert (asked.verdict, asked.gray, asked.concerns) == ("ask", False, {Concern.RULE})
    assert asked.segments[0].grant == asked.segments[0].always == ""
    assert judge(url, "smart", fetch_deny="github.com", **approved).verdict == "allow"


@pytest.mark.parametrize("mode", ["smart", "auto"])
@pytest.mark.parametrize("rule", ["web_fetch", "web_fetch:github.com", "web_fetch:*token*"])
def test_always_prompt_holds(mode, rule):
    decision = judge("https://GITHUB.com/%74oken", mode, always_prompt=rule, auto_approve="*")
    assert (decision.verdict, decision.concerns) == ("ask", {Concern.RULE})


@pytest.mark.parametrize("mode", list(Mode))
def test_a_disabled_url_stays_so_in_another_spelling(mode):
    decision = judge("https://x@GITHUB.com./a", mode, disabled="web_fetch:https://github.com/*")
    assert (decision.verdict, decision.layer) == ("deny", "disabled")


def test_prompt_all_asks_as_a_rule():
    assert judge("https://github.com/", "prompt-all").concerns == {Concern.RULE}


@pytest.mark.parametrize(
    ("rule", "url", "verdict"),
    [
        ("web_fetch:a.example", "http://A.example./x", "allow"),
        ("web_fetch:*.a.example", "https://b.a.example/x", "allow"),
        ("web_fetch:*.a.example", "https://evil.example/x.a.example", "ask"),
        ("web_fetch:https://*.a.example/*", "https://evil.example/.a.example/", "ask"),
        ("web_fetch:https://a.example/*", "http://a.example/", "ask"),
        ("web_fetch:https://a.example/docs/*", "https://a.example/docs/x?y", "allow"),
        ("web_fetch:https://a.example/docs/*", "https://a.example/docs/%2E%2e/admin", "ask"),
        ("web_fetch:http://127.0.0.1:*", "http://127.0.0.1:1@evil.example/", "ask"),
        ("web_fetch:*", "https://a.example/x", "allow"),
        ("bash:*", "https://a.example/x", "ask"),
    ],
)
def test_auto_approve_matches_host_and_path_apart(rule, url, verdict):
    assert judge(url, "smart", auto_approve=rule).verdict == verdict


@pytest.mark.parametrize("origin", ["https://a.example", "http://[2606:4700::1111]:81"])
def test_a_grant_and_a_saved_pattern_cover_one_host(origin):
    (segment,) = judge(f"{origin}/one", "smart").segments
    validate_pattern(segment.always)
    for approval in ({"grants": {segment.grant}}, {"auto_approve": segment.always}):
        assert judge(f"{origin}/two?x", "smart", **approval).verdict == "allow"
        assert judge("https://a.example.evil.example/", "smart", **approval).verdict == "ask"
        assert judge("https://b.a.example/", "smart", **approval).verdict == "ask"


def test_every_listed_host_is_approved():
    folder = Path(fuse_policy.fetch.__file__).parent
    lines = [(folder / name).read_text() for name in ("top_sites.txt", "known_hosts.txt")]
    hosts = [h for line in "".join(lines).splitlines() for h in line.partition("#")[0].split()]
    assert len(hosts) > 500
    assert [host for host in hosts if judge(f"https://{host}/").verdict != "allow"] == []


PIECES = [*"/\\@:.#?%[] ü\u3002", "..", "%2e", "2e", "github.com", "evil.example", "80", "1", "::"]


@settings(derandomize=True, max_examples=600, deadline=None)
@given(st.sampled_from(["", "a.example", "a.example/"]), st.lists(st.sampled_from(PIECES)))
def test_the_http_client_reads_a_judged_url_as_the_gate_did(start, pieces):
    text = "https://" + start + "".join(pieces)
    if judge(text).layer != "parse":
        url = parse_url(text)
        sent = httpx2.URL(str(url))
        assert (sent.raw_host.decode(), sent.port or 443) == (url.host, url.port)
        assert sent.raw_path.decode() == url.target
        assert parse_url(str(url)) == url
