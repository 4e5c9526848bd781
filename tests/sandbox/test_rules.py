"""The parts that need no sandbox to test. No address here is ever contacted."""

from contextlib import suppress
from ipaddress import IPv6Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuse_sandbox import cgroup
from fuse_sandbox.addresses import is_public
from fuse_sandbox.diagnosis import APPARMOR_PROFILE, diagnose
from fuse_sandbox.egress.request import parse_authority, parse_url
from fuse_sandbox.view.mirrors import mirrors
from fuse_sandbox.worker import diff, frames
from tests.support.workspace import put

PRIVATE = """0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.1.1 172.16.0.1 192.168.1.1 192.0.0.8
198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1
2002:a00:1:: 2001::1 2001:db8::1 fc00::1 fe80::1%eth0 fec0::1 ff02::1"""


def test_only_public_addresses_are_public():
    assert [address for address in PRIVATE.split() if is_public(address)] == []
    assert all(map(is_public, ["93.184.216.34", "2606:2800:220:1::1", "64:ff9b::5db8:d822"]))


@given(st.ip_addresses(v=4))
def test_wrapping_an_address_never_changes_its_verdict(address):
    for prefix in ("::ffff:", "64:ff9b::"):
        assert is_public(IPv6Address(f"{prefix}{address}")) == is_public(address)


@pytest.mark.parametrize(
    "authority",
    [
        "a.test",
        "a.test:0",
        "a.test:99999",
        "2130706433:80",
        "0x7f.1:80",
        "*.test:80",
        "a\x1b.test:80",
        "a.test:80/x",
        "b@a.test:80",
    ],
)
def test_a_doubtful_tunnel_target_is_refused(authority):
    with pytest.raises(ValueError, match=r"."):
        parse_authority(authority)


@given(st.text("aB1.:@[]/%-_ \\#?", max_size=12))
def test_a_parsed_host_has_one_spelling(authority):
    with suppress(ValueError):
        target, _ = parse_url(f"http://{authority}/")
        assert set(target.host) <= set("ab1.:-_")
        assert not target.host.endswith(".")


@given(st.integers(0, 2**32 - 1), st.lists(st.binary(), min_size=1, max_size=16))
def test_frames_survive_the_trip(number, fields):
    assert frames.decode(frames.encode(number, fields)[4:]) == (number, fields)


@given(st.binary())
def test_junk_is_a_frame_or_an_error(body):
    with suppress(ValueError):
        assert frames.encode(*frames.decode(body))[4:] == body


@pytest.mark.parametrize(
    ("file", "content", "fix"),
    [
        (".dockerenv", "", "--security-opt seccomp=unconfined"),
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n", str(APPARMOR_PROFILE)),
        ("proc/sys/user/max_user_namespaces", "0\n", "sysctl -w user.max_user_namespaces"),
    ],
)
def test_each_cause_gets_its_fix(tmp_path, file, content, fix):
    put(tmp_path / file, content)
    message = str(diagnose("bwrap: setting up uid map: Permission denied\n", tmp_path))
    assert fix in message
    assert "sandbox.enabled: false" in message
    assert "userns," in APPARMOR_PROFILE.read_text()


@given(*[st.lists(st.sampled_from([b"a\n", b"b\n", b"c\n"]), max_size=30)] * 2)
def test_a_diff_leads_from_the_old_text_to_the_new(old, new):
    result, used = [], 0
    for line in diff.unified(b"file", b"".join(old), b"".join(new)).splitlines(True)[2:]:
        if line.startswith(b"@@"):
            first, _, count = line.split()[1][1:].partition(b",")
            start = int(first) - (count != b"0")
            result, used = result + old[used:start], start
            continue
        if line[:1] != b"+":
            assert old[used] == line[1:]
            used += 1
        if line[:1] != b"-":
            result.append(line[1:])
    assert result + old[used:] == new


def test_mirrors_lose_their_credentials(tmp_path):
    put(tmp_path / ".npmrc", '\ufeffregistry = "https://me:token@npm.test/r/"\r\n')
    found = mirrors({"PIP_INDEX_URL": "https://me:t@k@pip.test:8443/simple?key=1"}, tmp_path)
    assert found["PIP_INDEX_URL"] == "https://pip.test:8443/simple"
    assert found["npm_config_registry"] == "https://npm.test/r/"


def test_memory_is_bounded_in_a_delegated_cgroup(tmp_path):
    """On plain files laid out as cgroup v2 is."""
    membership = put(tmp_path / "membership", "0::/app.slice/fuse.service\n")
    parent = put(tmp_path / "app.slice/cgroup.procs", "").parent
    own_limit = put(parent / "fuse.service/memory.max", "max\n")
    assert cgroup.delegated(tmp_path, membership) is None
    put(parent / "cgroup.subtree_control", "memory pids\n")
    assert cgroup.delegated(tmp_path, membership) == parent
    group = cgroup.confine(parent, 1234)
    assert (group / "cgroup.procs").read_text() == "1234"
    assert int((group / "memory.max").read_text()) > 0
    own_limit.write_text("1000000\n")
    assert cgroup.delegated(tmp_path, membership) is None


@pytest.mark.parametrize(
    ("file", "content"),
    [
        (".dockerenv", ""),
        ("run/secrets/kubernetes.io/token", ""),
        ("run/systemd/container", "lxc\n"),
        ("proc/self/mountinfo", "9 1 8:1 /x/hosts /etc/hosts rw - ext4 /dev/sda1 rw\n"),
    ],
)
def test_a_container_is_not_told_to_install_an_apparmor_profile(tmp_path, file, content):
    put(tmp_path / file, content)
    put(tmp_path / "proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n")
    message = str(diagnose("bwrap: setting up uid map: Permission denied\n", tmp_path))
    assert "Compose 2.15" in message
    assert "The host restricts" in message
    assert "apparmor_parser" not in message
