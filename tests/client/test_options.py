import pytest

from fuse_client.errors import UsageError
from fuse_client.main import CLIENT_COMMANDS, TRUSTED_COMMANDS
from fuse_client.options import parse, split_command


def read(*argv):
    command, rest = split_command(list(argv), TRUSTED_COMMANDS + CLIENT_COMMANDS)
    return command, parse(command, rest)


@pytest.mark.parametrize(
    "argv",
    [
        ("--model", "glm", "--verbose", "fix it"),
        ("-model", "glm", "-verbose", "fix it"),
        ("-model=glm", "-verbose=true", "fix it"),
        ("fix it", "--verbose", "--model=glm"),
        ("fix", "--model", "glm", "it", "--verbose"),
    ],
)
def test_every_spelling_of_the_flags_means_the_same(argv):
    command, options = read(*argv)
    assert (command, options.model, options.verbose) == ("", "glm", True)
    assert " ".join(options.words) == "fix it"


def test_a_switch_can_be_set_to_false():
    assert read("-approve-all=false", "task")[1].approve_all is False


@pytest.mark.parametrize("task", ["- one\n- two", "--help me with this", "go", "hello", "help me"])
def test_a_task_is_not_mistaken_for_a_flag_or_command(task):
    command, options = read(task)
    assert (command, options.words) == ("", [task])


def test_two_dashes_make_the_rest_a_task():
    command, options = read("--", "sessions", "--json")
    assert (command, options.words, options.json) == ("", ["sessions", "--json"], False)


def test_a_command_may_follow_flags_but_is_never_a_flags_value():
    assert read("--model", "glm", "shell")[0] == "shell"
    assert read("--trace", "audit", "task")[0] == ""


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (("sesions",), "`fuse sessions`"),
        (("deamon", "stop"), "`fuse daemon`"),
        (("Models",), "`fuse models`"),
        (("mcp", "list"), "`fuse mcps`"),
        (("status",), "`fuse daemon status`"),
        (("--modle", "x", "task"), "Did you mean --model"),
        (("task", "--model"), "--model needs a value"),
        (("--model", "--json", "task"), "--model needs a value"),
        (("--resume=", "task"), "--resume needs a value"),
        (("--mode", "fast", "task"), "smart, auto, autonomous, plan, prompt-all, off"),
        (("--approve-all=maybe", "task"), "true or false"),
        (("--continue", "--resume", "1", "task"), "not both"),
        (("sessions", "--detach"), "does not take --detach"),
    ],
)
def test_a_mistake_is_a_usage_error_that_names_the_fix(argv, message):
    with pytest.raises(UsageError, match=message):
        read(*argv)
