"""The tokens that this user's tools already hold, as `credentials` entries that hold none."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from fuse_daemon.app.init.registries import UserTools
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.config.sections.credentials import CredentialEntry
from fuse_daemon.services.stored_logins import StoredLogins

_GITHUB_HOSTS = ["api.github.com", "github.com", "uploads.github.com"]


class FoundToken(Struct, frozen=True):
    name: str
    # Where it is kept, for the user.
    label: str
    entry: dict[str, Any]


def found_tokens(config: Config, environment: Mapping[str, str], cwd: Path) -> list[FoundToken]:
    """Leaves out each host that has a credential already."""
    taken = {
        word for name, each in config.credentials.items() for word in (name, each.env, *each.hosts)
    }
    found = []
    tools = UserTools(environment, cwd)
    for token in (*_forges(tools, environment), *_registries(tools, environment)):
        words = {token.name, token.entry["env"], *token.entry["hosts"]}
        if taken.isdisjoint(words):
            with suppress(ValueError):
                CredentialEntry.model_validate(token.entry)
                taken |= words
                found.append(token)
    return found


def _forges(tools: UserTools, environment: Mapping[str, str]) -> Iterator[FoundToken]:
    def forge(
        name: str, hosts: list[str], variables: list[str], *command: str
    ) -> Iterator[FoundToken]:
        if tools.run(*command).strip():
            entry = {"hosts": hosts, "env": variables[0], "command": list(command)}
            yield FoundToken(name, f"{command[0]}'s login", entry)
        elif variable := next(filter(environment.get, variables), ""):
            yield FoundToken(name, f"the token in {variable}", {"hosts": hosts, "env": variable})

    # With GH_HOST set, plain `gh auth token` prints that server's token.
    own = environment.get("GH_HOST", "").lower().removeprefix("github.com")
    public = ("--hostname", "github.com") if own else ()
    yield from forge(
        "github", _GITHUB_HOSTS, ["GH_TOKEN", "GITHUB_TOKEN"], "gh", "auth", "token", *public
    )
    if own:
        variables = ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"]
        yield from forge(
            "github-enterprise", [own], variables, "gh", "auth", "token", "--hostname", own
        )
    gitlab = re.sub(r"^https://|/.*", "", environment.get("GITLAB_HOST", "")) or "gitlab.com"
    yield from forge(
        "gitlab", [gitlab], ["GITLAB_TOKEN"], "glab", "config", "get", "token", "--host", gitlab
    )


def _registries(tools: UserTools, environment: Mapping[str, str]) -> Iterator[FoundToken]:
    stored = StoredLogins(environment, tools.home)
    for tool in stored.readers:
        logins = stored.of(tool)
        if tool == "netrc" and logins:
            # It also holds logins that have nothing to do with packages.
            indexes = tools.index_hosts()
            logins = [login for login in logins if login.host in indexes]
        for login in logins:
            name = re.sub(r"\W", "-", login.host)[:64]
            variable = login.variable or f"token_{name}".upper().replace("-", "_")
            entry = {"hosts": [login.host], "env": variable, "stored_by": tool}
            entry |= {"username": login.username} if login.username else {}
            yield FoundToken(name, f"the token in your {tool} settings", entry)
