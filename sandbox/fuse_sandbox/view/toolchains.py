"""The user's compilers, interpreters and virtualenvs."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from fuse_sandbox.plan import within
from fuse_sandbox.spec import Mount
from fuse_sandbox.tables import table
from fuse_sandbox.view.roots import Roots, real

_BESIDE_PROGRAMS = ("lib", "lib64", "libexec", "include")
# Any other folder, even in /opt, may hold a virtualenv or a link that leads into HOME.
_DISTRIBUTION = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")
_LOCATIONS = (
    "PYENV_ROOT",
    "RUSTUP_HOME",
    "RBENV_ROOT",
    "JAVA_HOME",
    "GOROOT",
    "CONDA_PREFIX",
    "MAVEN_HOME",
)


def toolchain_mounts(roots: Roots, environment: Mapping[str, str]) -> list[Mount]:
    paths = [roots.home / name for name in table("home")["toolchains"]]
    for name in (*_LOCATIONS, *table("environment")["certificates"]):
        paths.append(Path(environment.get(name, "")))
    entries = environment.get("PATH", "").split(":")
    if virtualenv := environment.get("VIRTUAL_ENV"):
        entries.append(f"{virtualenv}/bin")
    for entry in map(Path, entries):
        # What a command could have written must not choose what is mounted.
        if str(entry) not in _DISTRIBUTION and roots.read_only(entry):
            paths += [*installation(entry), *_linked_installations(entry, roots)]
    return [
        mount
        for path in dict.fromkeys(paths)
        for mount in roots.read_only(path)
        if not within(real(mount.source), [roots.private])
    ]


def installation(programs: Path) -> Iterator[Path]:
    """A folder of programs, and what they need beside it."""
    yield programs
    prefix = programs.parent
    if programs.name == ".bin" and prefix.name == "node_modules":
        yield prefix
    if programs.name not in ("bin", "condabin"):
        return
    yield from (prefix / name for name in _BESIDE_PROGRAMS)
    yield from prefix.glob("share/cmake*")
    if _is_one_toolchain(prefix):
        yield prefix
    with suppress(OSError):
        settings = (prefix / "pyvenv.cfg").read_text(errors="replace")
        if base := re.search(r"^home *= *(/.*)/bin\s*$", settings, re.MULTILINE):
            yield from (Path(base[1], name) for name in ("bin", *_BESIDE_PROGRAMS))


def _linked_installations(programs: Path, roots: Roots) -> Iterator[Path]:
    """As with `ln -s ~/tools/go/bin/go ~/bin`."""
    with suppress(OSError), os.scandir(programs) as entries:
        links = [Path(entry.path) for entry in entries if entry.is_symlink()]
        for folder in {programs / os.path.dirname(os.readlink(link)) for link in links}:
            if _is_one_toolchain(folder.parent) and not roots.is_steerable(folder):
                yield from installation(Path(os.path.normpath(folder)))


def _is_one_toolchain(prefix: Path) -> bool:
    return any(os.path.exists(prefix / name) for name in table("home")["installation_markers"])
