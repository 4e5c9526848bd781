"""The user's own SSH and credential helper. They run outside, and never see the model's words."""

import os
import pwd
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from fuse_sandbox.git import config
from fuse_sandbox.git.command import git
from fuse_sandbox.git.destination import Destination
from fuse_sandbox.host_environment import without_paths_into
from fuse_sandbox.spec import SYSTEM_PATH

# A repository may arrive with a hostile config, so there these keys may not name a program.
_PLAIN_HELPER = re.compile(r"([\w-]+( [\w./=~-]+)*)?")
_PLAIN_SSH = re.compile(r"ssh( -i [\w./~-]+| -o IdentitiesOnly=yes)*")
_HTTP_KEY = re.compile(r"http\.(.+\.)?(extraheader|sslverify|sslcainfo|version|postbuffer)")
_SSH_OPTIONS = (
    *("BatchMode=yes", "ForwardAgent=no", "ForwardX11=no", "ClearAllForwardings=yes"),
    *("RequestTTY=no", "ControlMaster=no", "SendEnv=GIT_PROTOCOL"),
)


def host_environment(environment: Mapping[str, str], writable: Iterable[Path]) -> dict[str, str]:
    """The user's, less what would load a program from a folder that commands can change."""
    kept = without_paths_into(environment, writable)
    return kept | {
        "PATH": f"{SYSTEM_PATH}:{kept['PATH']}".rstrip(":"),
        "GIT_PROTOCOL": "version=2",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_ASKPASS": "",
        "GCM_INTERACTIVE": "never",
    }


def ssh_command(
    to: Destination, service: str, settings: list[config.Setting], environment: Mapping[str, str]
) -> list[str]:
    """Runs one git service on one repository, whatever the sandbox asks for."""
    trusted = config.grouped(s for s in settings if not s.local or _PLAIN_SSH.fullmatch(s.value))
    ssh = environment.get("GIT_SSH_COMMAND") or config.last(trusted, "core.sshcommand", "ssh")
    arguments = [word for option in _SSH_OPTIONS for word in ("-o", option)]
    home = environment.get("HOME")
    if ssh == "ssh" and home and home != pwd.getpwuid(os.geteuid()).pw_dir:
        # Unlike git, ssh does not look at $HOME.
        file = Path(home, ".ssh/config")
        arguments += ["-F", str(file) if file.exists() else os.devnull]
        arguments += ["-o", f'UserKnownHostsFile="{home}/.ssh/known_hosts"']
    arguments += ["-p", str(to.port)] if to.port else []
    # Always quoted, as git does it: git-shell accepts no other form.
    path = "'" + to.path.replace("'", "'\\''").replace("!", "'\\!'") + "'"
    arguments += ["--", f"{to.user}@{to.host}" if to.user else to.host, f"{service} {path}"]
    return ["/bin/sh", "-c", f"exec {ssh} {shlex.join(arguments)}"]


def http_settings(settings: list[config.Setting]) -> config.Values:
    return config.grouped(setting for setting in settings if _HTTP_KEY.fullmatch(setting.key))


def http_login(
    to: Destination, settings: list[config.Setting], environment: Mapping[str, str]
) -> dict[str, str]:
    """The user name and password for this one URL, if the user has any."""
    local = [
        word
        for s in settings
        if s.local and s.key.startswith("credential.") and _PLAIN_HELPER.fullmatch(s.value)
        for word in ("-c", f"{s.key}={s.value}")
    ]
    asked = os.fsencode(f"url={to.url}\n\n")
    answer = git(
        *local, "credential", "fill", environment=environment, stdin=asked, succeeds=(0, 128)
    )
    pairs = (line.partition("=") for line in os.fsdecode(answer).splitlines())
    return {name: value for name, _, value in pairs if name in ("username", "password")}
