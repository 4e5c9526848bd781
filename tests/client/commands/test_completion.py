"""`fuse completion`."""

import subprocess

import pytest

from fuse_client.commands.completion import choices
from fuse_client.main import CLIENT_COMMANDS, TRUSTED_COMMANDS
from fuse_client.options import split_command
from tests.support.scripted_model import say

COMMANDS = TRUSTED_COMMANDS + CLIENT_COMMANDS


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["rev"], ["review"]),
        (["--mode", "off", "att"], ["attach"]),
        (["--eff"], ["--effort"]),
        (["--mode", "pr"], ["prompt-all"]),
        (["--mode=sm"], ["smart"]),
        (["--mode", "=", "sm"], ["smart"]),
        (["daemon", "st"], ["start", "stop", "status"]),
        (["attach", "--"], ["--json", "--verbose", "--remote", "--help"]),
        (["--trace", ""], [":files"]),
        (["--max-cost", ""], []),
    ],
)
def test_choices(words, expected):
    assert choices(words, COMMANDS) == expected


def test_the_word_can_start_a_task():
    assert split_command(["completion", "is", "broken"], COMMANDS)[0] == ""
    assert split_command(["completion", "zsh"], COMMANDS)[0] == "completion"


def test_bash_completes_models_and_conversations(fuse, model):
    model.script(say("hi"))
    loop_id = fuse.events("a title with $(touch ran)")[0]["loop_id"]
    script = fuse.run("completion", "bash").stdout
    for words in ("fuse --model kim", "fuse attach ''"):
        script += f'COMP_WORDS=({words}); COMP_CWORD=2; _fuse; echo "${{COMPREPLY[@]}}"\n'
    ran = subprocess.check_output(["bash", "-c", script], env=fuse.env, cwd=fuse.workspace)
    assert ran.decode().split() == ["kimi", loop_id]
    assert "bash|zsh|fish" in fuse.run("completion", "tcsh", code=2).stderr
