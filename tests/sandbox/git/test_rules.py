import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuse_sandbox.git import GitError, config, destination, invocation, rules


@pytest.mark.parametrize(
    "url",
    ["https://h/a.git", "git@h:a/b.git", "ssh://git@h:22/~/a", "h:/srv/a", "http://[::1]:80/a"],
)
def test_network_urls(url):
    assert rules.is_network_url(url)


@pytest.mark.parametrize(
    "url",
    [
        "./a",
        "/a",
        "a",
        "./a:b",
        "file:///a",
        "ext::sh",
        "x://h/a",
        "-oX:a",
        "ssh://-oX/a",
        "h:-x",
        "https://h/a\nb",
    ],
)
def test_urls_that_name_a_path_a_program_or_an_option(url):
    assert not rules.is_network_url(url)


def parse(command):
    return invocation.parse(shlex.split(command)[1:], "/work")


@pytest.mark.parametrize(
    "command",
    [
        "git -c core.sshCommand=x push",
        "git -c include.path=x push",
        "git --git-dir=x push",
        "git --exec-path=x push",
        "git push --receive-pack=x",
        "git fetch --upload-pack x",
        "git fetch -u",
        "git push --repo=x",
        "git push --rec=x",
        "git push -- --exec=x",
        "git -C",
        "git status",
    ],
)
def test_an_option_that_could_name_a_program_gets_no_credentials(command):
    assert parse(command) is None


@given(st.lists(st.sampled_from(["-C", "-c", "-o", "-s", "--", "-x", "a", "user.name=a", "pull"])))
def test_no_operand_of_a_transfer_can_pass_for_an_option(words):
    if call := invocation.parse(words, "/work"):
        assert not any(operand.startswith("-") for operand in call.operands)
        assert invocation.parse(call.words[1:], call.directory) == call


@given(st.dictionaries(st.text('ab. "\\]', min_size=1), st.text('ab #;"\\\n\t[]é'), max_size=3))
def test_git_reads_back_the_config_that_was_written(entries):
    values = {f"branch.{name}.description": [value] for name, value in entries.items()}
    assert config.parse(config.render(values)) == values


VALUES = {
    "remote.origin.url": ["gh:a/b"],
    "remote.fork.url": ["https://fork.example/b"],
    "branch.topic.pushremote": ["fork"],
    "url.https://example.com/.insteadof": ["gh:"],
    "url.git@example.com:.pushinsteadof": ["gh:"],
}


@pytest.mark.parametrize(
    ("command", "branch", "expected"),
    [
        ("git fetch", "topic", ("https", "example.com", 443, "/a/b", True)),
        ("git push", "main", ("ssh", "example.com", 0, "a/b", True)),
        ("git push", "topic", ("https", "fork.example", 443, "/b", True)),
        ("git fetch ssh://h:2/~/r", "main", ("ssh", "h", 2, "~/r", False)),
    ],
)
def test_the_destination_is_the_one_git_would_choose(command, branch, expected):
    to = destination.find(parse(command), VALUES, branch)
    assert (to.scheme, to.host, to.port, to.path, to.confirmed) == expected


def test_credentials_go_to_one_server_at_a_time():
    each = destination.each(parse("git fetch -p --all"), VALUES)
    assert [call.words[2:] for call in each] == [["-p", "fork"], ["-p", "origin"]]
    with pytest.raises(GitError, match="one server at a time"):
        destination.find(parse("git pull --all"), VALUES, "main")
