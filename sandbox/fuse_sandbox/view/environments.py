"""The environments that Poetry, Pipenv, Hatch, PDM and conda keep for a project under HOME.

The sandbox gets a copy at the same path: installs work there, and never reach the user's.
"""

import base64
import hashlib
import os
import re
import shutil
import subprocess
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fuse_sandbox.plan import within
from fuse_sandbox.process import system_program
from fuse_sandbox.tables import table
from fuse_sandbox.view.home import SandboxHome, read_settings
from fuse_sandbox.view.installs import has_room, stamp
from fuse_sandbox.view.roots import real
from fuse_sandbox.view.toolchains import installation

MAX_COPIED_BYTES = 1 << 30


def provide_environments(
    home: SandboxHome, projects: list[Path], *, may_shadow_programs: bool
) -> None:
    """`may_shadow_programs`: the gate does not rely on what the programs on PATH are."""
    for tool in table("environments").values():
        folder = _poetry_folder(home) if tool.get("poetry") else home.user_path(tool["folder"])
        if not folder.is_dir():
            continue
        found = {each for project in projects for each in _environments(tool, folder, project)}
        for environment in sorted(found):
            _share(home, environment, may_shadow_programs)
        if found:
            home.variables[tool["variable"]] = str(folder)
        if found and tool.get("poetry"):
            home.private_file(folder / "envs.toml", _poetry_choices(folder, found))
    for environment in {each for project in projects for each in _conda(home, project)}:
        _share(home, environment, may_shadow_programs)


def _environments(tool: dict[str, str], folder: Path, project: Path) -> Iterator[Path]:
    if not (project / tool["project_file"]).exists():
        return
    hashes = (
        hashlib.new(name, bytes(project), usedforsecurity=False) for name in ("sha256", "md5")
    )
    digests = {each.name: base64.urlsafe_b64encode(each.digest())[:8].decode() for each in hashes}
    for path in folder.glob(tool["glob"].format(**digests)):
        owner = read_settings(path / ".project").strip() if tool.get("names_project") else project
        if (path / "pyvenv.cfg").is_file() and owner and real(owner) == project:
            yield path


def _poetry_folder(home: SandboxHome) -> Path:
    file = home.user_path("$POETRY_CONFIG_DIR|$XDG_CONFIG_HOME/pypoetry|~/.config/pypoetry")
    cache = home.user_path("$POETRY_CACHE_DIR|$XDG_CACHE_HOME/pypoetry|~/.cache/pypoetry")
    path = home.environment.get("POETRY_VIRTUALENVS_PATH")
    with suppress(ValueError, AttributeError):
        settings = tomllib.loads(read_settings(file / "config.toml"))
        if "POETRY_CACHE_DIR" not in home.environment:
            cache = settings.get("cache-dir", cache)
        path = path or settings.get("virtualenvs", {}).get("path")
    text = str(path or "{cache-dir}/virtualenvs").replace("{cache-dir}", str(cache))
    return home.roots.home / text.removeprefix("~/")


def _poetry_choices(folder: Path, environments: set[Path]) -> list[str]:
    """What `poetry env use` chose, for this project alone."""
    names = {path.name.rpartition("-py")[0] for path in environments}
    sections = re.split(r"^(?=\[)", read_settings(folder / "envs.toml"), flags=re.MULTILINE)
    return [text for text in sections if text.partition("]")[0].strip('["') in names]


def _conda(home: SandboxHome, project: Path) -> Iterator[Path]:
    """Only among those that the sandbox shows anyway, as a command can edit the name."""
    text = read_settings(project / "environment.yml") or read_settings(project / "environment.yaml")
    if name := re.search(r"""^name:\s*["']?(\w[\w.-]*)""", text, re.MULTILINE):
        for mount in list(home.mounts):
            for path in (mount.target / "envs" / name[1], mount.target / name[1], mount.target):
                is_named = path.parts[-2:] == ("envs", name[1])
                if mount.kind == "read" and is_named and (path / "conda-meta").is_dir():
                    yield path


def _share(home: SandboxHome, environment: Path, may_shadow_programs: bool) -> None:
    roots = home.roots
    if within(real(environment), roots.writable) and not roots.is_covered(real(environment)):
        return
    if not (read_only := roots.read_only(environment)):
        return
    home.mounts += [
        each for path in installation(environment / "bin") for each in roots.read_only(path)
    ]
    home.mounts += read_only
    if home.has_programs_in(environment) and not may_shadow_programs:
        return
    if not home.can_mount:
        home.warnings.append(
            f"{environment} is read-only at level landlock. To install into it from the sandbox, "
            "add it to `permissions.auto.write_roots`."
        )
        return
    try:
        copy, is_new = _copy(real(environment), home.state / "environments")
    except (OSError, subprocess.SubprocessError) as error:
        home.warnings.append(
            f"{environment} is read-only in the sandbox, as it could not be copied: {error}. "
            "To install into it from there, add it to `permissions.auto.write_roots`."
        )
        return
    if home.stand_in(copy, environment) and is_new:
        home.warnings.append(
            f"The sandbox works on a copy of {environment}. "
            "A package that it installs there reaches yours only when you install it too."
        )


def _copy(environment: Path, copies: Path) -> tuple[Path, bool]:
    """A new one whenever the user has changed theirs."""
    family = copies / hashlib.sha256(os.fsencode(environment)).hexdigest()[:16]
    if (copy := family / stamp(environment)).is_dir():
        return copy, False
    family.mkdir(parents=True, exist_ok=True)
    # The newest may still be in use by another conversation.
    for old in sorted(family.iterdir(), key=lambda path: path.stat().st_ctime)[:-1]:
        shutil.rmtree(old, ignore_errors=True)
    size = 0
    for folder, _, names in os.walk(environment):
        size += sum(os.lstat(f"{folder}/{name}").st_size for name in names)
        if size > MAX_COPIED_BYTES:
            raise OSError(f"it is larger than {MAX_COPIED_BYTES >> 30} GiB")
    if not has_room(family, size):
        raise OSError("the disk is too full")
    unfinished = family / f"unfinished-{os.urandom(4).hex()}"
    try:
        words: list[str | Path] = [
            "-RP",
            "--preserve=mode,timestamps",
            "--reflink=auto",
            environment,
            unfinished,
        ]
        done = subprocess.run([system_program("cp"), *words], capture_output=True, timeout=300)
        if done.returncode:
            raise OSError(done.stderr.decode(errors="replace").strip()[:200])
        if not copy.is_dir():  # Another conversation may have been faster.
            unfinished.rename(copy)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)
    return copy, True
