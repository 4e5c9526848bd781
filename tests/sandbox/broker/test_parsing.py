"""Seeded fuzzing of the parsing that the broker does itself."""

import gzip
import json
import re
from base64 import b64encode, urlsafe_b64encode
from contextlib import suppress
from urllib.parse import parse_qsl, quote

import anyio
import h11
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuse_sandbox.egress.broker import checks, rules
from fuse_sandbox.egress.broker.logins import take_logins
from fuse_sandbox.egress.broker.reads import purpose_of_post
from fuse_sandbox.egress.broker.scrub import Scrubber
from fuse_sandbox.egress.brokered_host import BrokeredCredential
from fuse_sandbox.egress.guard import Target
from fuse_sandbox.egress.messages import ProxyRefusal

seeded = settings(derandomize=True, max_examples=100, deadline=None)
TOKEN = "aab/aab+aab0123456789"


def joined(*pieces, most=8):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


@pytest.mark.parametrize("entry", rules.table()["reads"].values(), ids=rules.table()["reads"])
def test_each_reading_post_matches_its_examples(entry):
    assert all(re.fullmatch(entry["path"], path) for path in entry["must"])
    assert not any(re.fullmatch(entry["path"], path) for path in entry["must_not"])


@seeded
@given(joined(TOKEN, TOKEN[:9], "aab/", "x", quote(TOKEN, safe="")), st.data(), st.booleans())
def test_however_a_reply_is_cut_it_is_scrubbed_as_if_whole(text, data, packed):
    sent = gzip.compress(text.encode()) if packed else text.encode()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(sent)), max_size=6)))
    head = h11.Response(status_code=200, headers=[("Content-Encoding", "gzip")] * packed)

    async def pieces():
        for start, end in zip([0, *cuts], [*cuts, len(sent)], strict=True):
            yield sent[start:end]

    async def receive():
        return b"".join([chunk async for chunk in Scrubber([TOKEN]).reply(head, pieces())[1]])

    expected = text
    for form in (TOKEN, quote(TOKEN, safe="")):
        expected = expected.replace(form, "*" * len(form))
    assert anyio.run(receive).decode() == expected


@seeded
@given(
    st.binary(max_size=5), st.binary(max_size=5), st.sampled_from([b64encode, urlsafe_b64encode])
)
def test_a_token_is_found_at_any_offset_in_base64(before, after, encode):
    assert Scrubber([TOKEN]).clean(encode(before + TOKEN.encode() + after)).count(b"*") >= len(
        TOKEN
    )


@seeded
@given(joined("P", "Bearer", " ", ":", ",", "ann", "other" * 5, "\xff", most=5), st.booleans())
def test_a_login_that_passes_is_the_placeholder_and_a_plain_name(text, as_basic):
    value = b"Basic " + b64encode(text.encode("latin-1")) if as_basic else text.encode("latin-1")
    with suppress(ProxyRefusal):
        logins, others = take_logins(
            [(b"Authorization", value)], [BrokeredCredential("a", "P", None, None)]
        )
        assert others == []
        assert "other" not in text
        assert [login.value("P") for login in logins] in ([value], []) or ":" not in text
        assert logins or not value


@seeded
@given(
    joined("/", ".", "%2e", "%2F", "a", "?", "&", "=", ";", "_method=", "%5Fmethod", "token", "\\")
)
def test_a_path_that_passes_has_no_dot_segment_login_or_override(path):
    request = h11.Request(method="GET", target=f"/{path}", headers=[("Host", "a.test")])
    with suppress(ProxyRefusal):
        checks.check_head(request, f"/{path}", Target("a.test", 443), 443)
        bare, _, query = path.partition("?")
        assert {".", ".."}.isdisjoint(bare.replace("%2e", ".").replace("%2F", "/").split("/"))
        assert {"_method", "token"}.isdisjoint(dict(parse_qsl(query)))


@seeded
@given(
    joined("{ a }", "query Q { b }", "#\n", ",", "\ufeff", "\n", '{ a(b: """ " } """) }'), st.data()
)
def test_a_mutation_among_any_queries_is_a_write(text, data):
    change = data.draw(st.sampled_from(["mutation{m}", "mutation M @d { x: m }", "mutation{...F}"]))
    document = data.draw(st.sampled_from([f"{text} {change}", f"{change} {text}"]))
    body = json.dumps({"query": document}).encode()
    assert not purpose_of_post("/graphql", "application/json", "", body).reads


@seeded
@given(
    st.binary(max_size=30)
    | joined("0000", "0001", "0003", "0009done\n", "0009", "000csecret!\n", "[", "{}").map(
        str.encode
    ),
    st.sampled_from([*rules.table()["reads"].values()]),
    st.sampled_from(["", "gzip", "br"]),
)
def test_no_body_breaks_the_inspection_or_passes_by_accident(body, entry, encoding):
    content_type = entry.get("content_type", "application/json")
    if purpose_of_post(entry["must"][0], content_type, encoding, body).reads:
        assert re.fullmatch(rb"(000[012]|0009done\n)*|\s*\{\s*\}\s*", body)


GIT, LFS = "application/x-git-upload-pack-request", "application/vnd.git-lfs+json; charset=utf-8"
JSON, FORM = "application/json", "application/x-www-form-urlencoded"
DOWNLOAD = {"operation": "download", "objects": [], "ref": {"name": "main"}, "hash_algo": "sha256"}
TREE = {"name": "app", "requires": {}, "dependencies": {}, "install": [], "metadata": {}}


@pytest.mark.parametrize(
    ("end", "content_type", "body", "reads"),
    [
        ("git-upload-pack", GIT, b"0016agent=x&content=ab", True),
        ("git-upload-pack", FORM, b"0016agent=x&content=ab", False),
        ("git-upload-pack", "", b"0016agent=x&content=ab", False),
        ("git-upload-pack", GIT, b"", False),
        ("info/lfs/objects/batch", LFS, DOWNLOAD, True),
        ("info/lfs/objects/batch", LFS, DOWNLOAD | {"content": "ab"}, False),
        ("info/lfs/objects/batch", FORM, DOWNLOAD, False),
        ("-/npm/v1/security/advisories/bulk", JSON, {"content": ["1.0.0"]}, True),
        ("-/npm/v1/security/advisories/bulk", JSON, {"content": "ab"}, False),
        ("-/npm/v1/security/advisories/bulk", FORM, {"&content=ab&": []}, False),
        ("-/npm/v1/security/audits", JSON, TREE, True),
        ("-/npm/v1/security/audits", JSON, TREE | {"content": "ab"}, False),
    ],
)
def test_creating_a_file_that_is_named_like_a_read_is_a_write(end, content_type, body, reads):
    sent = body if isinstance(body, bytes) else json.dumps(body).encode()
    purpose = purpose_of_post(f"/repos/a/b/contents/{end}", content_type, "", sent)
    assert bool(purpose.reads) == reads
