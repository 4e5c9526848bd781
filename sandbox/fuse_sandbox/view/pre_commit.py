"""The hooks that pre-commit has installed for this project, read-only, with a private index."""

import hashlib
import os
import re
import shutil
from contextlib import closing
from pathlib import Path

from fuse_sandbox.spec import Mount
from fuse_sandbox.view.home import SandboxHome, read_settings
from fuse_sandbox.view.roots import real
from fuse_sandbox.view.toolchains import installation

_INSIDE = Path("/var/lib/fuse/pre-commit")
_NEED_NO_ENVIRONMENT = {"system", "script", "unsupported", "unsupported_script", "pygrep", "fail"}
_TABLE = "CREATE TABLE repos (repo TEXT, ref TEXT, path TEXT, PRIMARY KEY (repo, ref))"
# The hook repository with its extra dependencies, its revision, and its folder.
Row = tuple[str, str, str]


def provide_pre_commit(home: SandboxHome) -> None:
    config = home.roots.top / ".pre-commit-config.yaml"
    store = home.user_path("$PRE_COMMIT_HOME|$XDG_CACHE_HOME/pre-commit|~/.cache/pre-commit")
    if not (config.is_file() and (store / "db.db").is_file()) or home.roots.is_steerable(store):
        return
    import sqlite3

    try:
        rows = _installed(store, config)
        if not rows:
            return
        private = _private_store(home.state / "pre-commit", rows)
    except (sqlite3.Error, OSError) as error:
        home.warnings.append(f"The sandbox does not get the hooks in {store}: {error}.")
        return
    for _, _, folder in rows:
        bases = (path for each in Path(folder).glob("py_env-*/bin") for path in installation(each))
        home.mounts += [
            each for path in (Path(folder), *bases) for each in home.roots.read_only(path)
        ]
    home.mounts.append(Mount.write(private, _INSIDE))
    home.variables["PRE_COMMIT_HOME"] = str(_INSIDE)


def _installed(store: Path, config: Path) -> list[Row]:
    import sqlite3

    words = set(re.findall(r"""[^\s"',{}\[\]]+""", read_settings(config)))
    with closing(sqlite3.connect(f"{(store / 'db.db').as_uri()}?mode=ro", uri=True)) as database:
        rows: list[Row] = sorted(database.execute("SELECT repo, ref, path FROM repos"))
    named = [
        (repository, revision, folder)
        for repository, revision, folder in rows
        if any(repository == word or repository.startswith(f"{word}:") for word in words)
        and (revision in words or repository.partition(":")[0] == "local")
        and real(folder).parent == real(store)
    ]
    ready = {row for row in named if not _would_be_written(Path(row[2]))}
    # A hook with extra dependencies has a second clone, and only the manifest is read in the first.
    return [
        row
        for row in named
        if row in ready or any(each[0].startswith(f"{row[0]}:") for each in ready)
    ]


def _would_be_written(folder: Path) -> bool:
    """pre-commit builds a hook's environment in its folder, on first use."""
    manifest = read_settings(folder / ".pre-commit-hooks.yaml")
    languages = set(re.findall(r"""\blanguage:\s*["']?(\w+)""", manifest))
    needs_none = languages and languages <= _NEED_NO_ENVIRONMENT
    return not (needs_none or any(folder.glob("*/.install_state_v*")))


def _private_store(stores: Path, rows: list[Row]) -> Path:
    """One for each set of hooks, since fuse never opens a database that a command could write."""
    import sqlite3

    store = stores / hashlib.sha256(repr(rows).encode()).hexdigest()[:16]
    if store.is_dir():
        return store
    stores.mkdir(exist_ok=True)
    # The newest may still be in use by another conversation.
    for old in sorted(stores.iterdir(), key=lambda path: path.stat().st_ctime)[:-1]:
        shutil.rmtree(old, ignore_errors=True)
    (unfinished := stores / f"unfinished-{os.urandom(4).hex()}").mkdir()
    with closing(sqlite3.connect(unfinished / "db.db")) as database, database:
        database.execute(_TABLE)
        database.executemany("INSERT INTO repos VALUES (?, ?, ?)", rows)
    if not store.is_dir():  # Another conversation may have been faster.
        unfinished.rename(store)
    return store
