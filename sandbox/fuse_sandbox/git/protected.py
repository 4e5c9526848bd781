"""Finds the paths outside `.git` from which the user's git loads hooks or settings."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from fuse_sandbox.git import GitError, config
from fuse_sandbox.git.layout import Layout
from fuse_sandbox.plan import within

# Git's own limit on nested includes, and the kernel's on symlinks.
_MAX_INCLUDE_DEPTH = 10
_MAX_LINKS = 40


class Protected(Struct, frozen=True):
    """The hooks and settings that need protection, since a sandbox could write them."""

    # Real paths, which need not exist, and whether each should be a directory.
    paths: dict[Path, bool]
    # The symlinks on the way to them, with their destinations.
    links: dict[Path, str]
    # Hook folders that cannot be read-only, as each is a whole writable root.
    roots: list[Path]


def find(
    layout: Layout | None,
    settings: Sequence[config.Setting],
    environment: Mapping[str, str],
    writable: Sequence[Path],
    is_hidden: Callable[[Path], bool],
) -> Protected:
    found = Protected({}, {}, [])

    def exposed(path: Path) -> bool:
        in_git_dir = ".git" in path.parts or bool(layout and within(path, [layout.common_dir]))
        return within(path.parent, writable) and not in_git_dir and not is_hidden(path)

    for named, is_folder in _named(layout, settings, environment):
        links: dict[Path, str] = {}
        path = _follow(named, links)
        found.links.update({link: to for link, to in links.items() if exposed(link)})
        if is_folder and path in writable:
            found.roots.append(path)
        elif exposed(path):
            found.paths.setdefault(path, is_folder)
    folders = [path for path, is_folder in found.paths.items() if is_folder]
    return Protected(
        {path: kind for path, kind in found.paths.items() if not within(path.parent, folders)},
        {link: to for link, to in found.links.items() if not within(link, folders)},
        found.roots,
    )


def _named(
    layout: Layout | None, settings: Sequence[config.Setting], environment: Mapping[str, str]
) -> Iterator[tuple[Path, bool]]:
    folders = [layout.common_dir / "hooks"] if layout else []
    for setting in _with_dormant(settings, environment, _MAX_INCLUDE_DEPTH):
        value = Path(config.expanded(setting.value, environment))
        if not setting.file.startswith("/proc/"):
            yield Path(setting.file), False
        if _is_include(setting):
            yield _included(setting, environment), False
        elif setting.value and (layout or value.is_absolute()):
            path = layout.dot_git.parent / value if layout else value
            if setting.key == "core.hookspath":
                folders.append(path)
            elif setting.key == "core.fsmonitor":
                # A shell runs the value, so arguments may follow the program.
                program = setting.value.strip().partition(" ")[0].strip("'\"")
                if path.is_file() and "/" in setting.value:
                    yield path, False
                elif "/" in program and "$" not in program:
                    top = layout.dot_git.parent if layout else Path("/")
                    yield top / config.expanded(program, environment), False
    for folder in dict.fromkeys(folders):
        yield folder, True
        # A hook is often a symlink to a script in the work tree.
        with suppress(OSError):
            yield from ((hook, False) for hook in folder.iterdir() if hook.is_symlink())


def _with_dormant(
    settings: Sequence[config.Setting], environment: Mapping[str, str], depth: int
) -> Iterator[config.Setting]:
    """Also the settings behind an `includeIf` that is false: a change of branch can wake them."""
    loaded = {setting.file for setting in settings}
    for setting in settings:
        yield setting
        if depth and _is_include(setting):
            file = _included(setting, environment)
            if str(file) not in loaded and os.path.isfile(file):
                with suppress(OSError, GitError):
                    values = config.parse(file.read_bytes())
                    more = [
                        config.Setting(key, value, setting.local, str(file))
                        for key in values
                        for value in values[key]
                    ]
                    yield from _with_dormant(more, environment, depth - 1)


def _is_include(setting: config.Setting) -> bool:
    key = setting.key
    return (
        bool(setting.value) and key.startswith(("include.", "includeif.")) and key[-5:] == ".path"
    )


def _included(setting: config.Setting, environment: Mapping[str, str]) -> Path:
    return Path(setting.file).parent / config.expanded(setting.value, environment)


def _follow(path: Path, links: dict[Path, str]) -> Path:
    """Resolves a path and notes each symlink. It stops at a file that stands in the way."""
    here, steps, followed = Path("/"), list(reversed(path.parts[1:])), 0
    while steps and followed < _MAX_LINKS:
        step = steps.pop()
        here = here.parent if step == ".." else here / step
        if os.path.islink(here):
            followed += 1
            links[here] = os.readlink(here)
            destination = Path(links[here])
            steps += reversed(destination.parts[destination.is_absolute() :])
            here = Path("/") if destination.is_absolute() else here.parent
        elif os.path.isfile(here):
            break
    return here
