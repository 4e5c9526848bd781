"""Works out where a push or fetch would go, by the real config, and says it in words."""

import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from fuse_sandbox.git import config, destination, settings
from fuse_sandbox.git.folder import Folder
from fuse_sandbox.git.invocation import Invocation
from fuse_sandbox.git.layout import Layout
from fuse_sandbox.git.rules import without_credentials
from fuse_sandbox.plan import within
from fuse_sandbox.view.roots import Roots, real

# For a branch that an earlier part of the command line may still change.
ANY_BRANCH = "the branch that is checked out by then"
_SETS = {"--all": "every branch", "--mirror": "every ref", "--tags": "every tag"}


class Transfer(Struct, frozen=True):
    call: Invocation
    layout: Layout
    # A local one has the real path of its git directory.
    to: destination.Destination
    branch: str
    settings: list[config.Setting]

    @property
    def address(self) -> str:
        return self.to.path if self.to.local else without_credentials(self.to.url)

    @property
    def refs(self) -> list[str]:
        """As the command names them, or as git would choose them."""
        call, values = self.call, config.grouped(self.settings)
        if call.verb != "push":
            return list(call.operands[1:])
        refs = [self.branch if ref in ("HEAD", "@") else ref for ref in call.operands[1:]]
        refs += [_SETS[option] for option in call.options if option in _SETS]
        if config.last(values, f"remote.{self.to.remote}.mirror") == "true":
            refs.append(_SETS["--mirror"])
        if refs := refs or values.get(f"remote.{self.to.remote}.push", []):
            return refs
        match config.last(values, "push.default"):
            case "matching":
                return ["every branch that both sides have"]
            case "upstream" | "tracking" if merge := values.get(f"branch.{self.branch}.merge"):
                return [f"{self.branch}:{merge[-1].removeprefix('refs/heads/')}"]
        return [self.branch]

    def __str__(self) -> str:
        to, refs, options = self.to, ", ".join(self.refs), self.call.options
        place = self.address if to.remote == to.written else f"{to.remote} ({self.address})"
        letters = "".join(option for option in options if option[1] != "-")
        if self.call.verb == "ls-remote":
            text = f"It lists the refs of {place}"
        elif self.call.verb != "push":
            text = f"It fetches {refs or 'the tracked branches'} from {place}"
        elif "d" in letters or "--delete" in options:
            text = f"It deletes {refs} on {place}"
        else:
            forced = "f" in letters or any(option.startswith("--force") for option in options)
            text = f"It {'force-pushes' if forced else 'pushes'} {refs} to {place}"
        text += ", a repository outside the sandbox." if to.local else ", with your credentials."
        return text if to.confirmed else f"{text} The agent chose that address."


def plan(
    call: Invocation,
    layout: Layout,
    roots: Roots,
    environment: Mapping[str, str],
    chosen: config.Values,
    branch: str = "",
) -> list[tuple[Invocation, Transfer | None]]:
    """One entry for each remote, with no transfer if the ordinary sandbox can do it.

    `chosen` has settings that the agent made and the real config lacks. Their URLs count, as
    unconfirmed ones.
    """
    with closing(Folder(layout.git_dir)) as folder:
        known = config.read_settings(folder, environment)
        branch = branch or folder.text("HEAD").removeprefix("ref: refs/heads/")
    values = config.grouped(known)
    urls = {key: value for key, value in chosen.items() if settings.urls({key: value})}
    new = [url for url in settings.urls(urls) if url not in settings.urls(values)]
    values |= urls | {settings.UNCONFIRMED: values.get(settings.UNCONFIRMED, []) + new}
    planned = []
    for each in destination.each(call, values):
        to = destination.find(each, values, branch)
        if to and to.local:
            path = layout.dot_git.parent / config.expanded(to.path, environment)
            git_dir = _outside_repository(path, roots, pushing=call.verb == "push")
            to = replace(to, path=str(git_dir)) if git_dir else None
        planned.append((each, Transfer(each, layout, to, branch, known) if to else None))
    return planned


def _outside_repository(path: Path, roots: Roots, pushing: bool) -> Path | None:
    """Its git directory, unless the sandbox reaches it anyway or must never."""
    candidates = map(real, (path / ".git", path, Path(f"{path}.git")))
    found = (p for p in candidates if os.path.isfile(p / "HEAD") and os.path.isdir(p / "objects"))
    git_dir = next(found, None)
    if git_dir is None or roots.is_covered(git_dir) or (pushing and git_dir.name == ".git"):
        return None
    # No folder of the sandbox's or fuse's own may come along under it.
    if any(within(root, [git_dir]) for root in (roots.home, roots.private, *roots.writable)):
        return None
    return None if within(git_dir, roots.writable if pushing else roots.shared()) else git_dir
