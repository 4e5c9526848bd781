"""The code that a stdio server's command names, which it reads without a grant. This blocks."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from fuse_sandbox.interpreter import library_mounts
from fuse_sandbox.plan import is_system, within
from fuse_sandbox.spec import Mount

SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".jar")
# Not all of its folder, which after `python -m venv .` is a project or a home.
_VIRTUALENV = ("pyvenv.cfg", "bin", "lib", "lib64", "share")
_MAX_LINKS = 40
_GRANT = "to its `sandbox.read_roots`, or `write_roots` if it writes there."


def installed_at(program: str) -> str:
    """Follows links to the program's place in its package, since it needs that package."""
    return next((str(hop) for hop in _hops(Path(program)) if _package(hop)), program)


def code_mounts(argv: Sequence[str], visible: Sequence[Path]) -> list[Mount]:
    """The program and the scripts that the command names, with the packages that they came in."""
    program = Path(argv[0])
    mounts = list(library_mounts()) if program.parent == Path(sys.executable).parent else []
    scripts = [Path(word) for word in argv[1:] if word.endswith(SCRIPTS) and os.path.isfile(word)]
    # A link could have been pointed at any file of the user's.
    for file in (program, *filter(_is_real, scripts)):
        for path in _needs(file):
            if not is_system(path) and not within(path, [*visible, *(m.target for m in mounts)]):
                mounts.append(Mount.read(path))
    return mounts


def hidden_paths(argv: Sequence[str], visible: Sequence[Path]) -> str:
    """Warns of paths in the command that the sandbox hides. Writes there would be lost."""
    hidden = [
        # A file that it is to create needs its folder. A word such as `/mcp` is no file.
        path if os.path.exists(path) else path.parent
        for path in _arguments(argv)
        if path.is_absolute() and not is_system(path) and not within(path, visible)
        if os.path.exists(path) or path.suffix not in SCRIPTS
    ]
    names = dict.fromkeys(str(p) for p in hidden if p.name and os.path.exists(p))
    return f"Its sandbox hides {', '.join(names)}. Add that {_GRANT}" if names else ""


def script_advice(argv: Sequence[str], visible: Sequence[Path]) -> str:
    """Explains what is wrong with the script's path, for a server that does not start."""
    words = _arguments(argv)
    for script in (word for word in words if word.suffix in SCRIPTS):
        if not any(word.is_absolute() for word in words):
            return f"It starts in an empty folder, so write {script} as an absolute path."
        if not script.is_absolute():
            continue
        if not os.path.exists(script):
            return f"There is no file {script}."
        if not is_system(script) and not within(script.parent, visible):
            return f"Its sandbox shows {script.name} alone. For more, add {script.parent} {_GRANT}"
    return ""


def _arguments(argv: Sequence[str]) -> list[Path]:
    return [Path(word.partition("=")[2] if word.startswith("-") else word) for word in argv[1:]]


def _needs(file: Path) -> Iterator[Path]:
    package = _package(file)
    if package and package.name == "node_modules":
        yield package
    elif package:
        for part in (package / name for name in _VIRTUALENV):
            if part.exists() and part.resolve().is_relative_to(package):
                yield part
        yield from _interpreter(package / "bin/python")
    yield file


def _interpreter(python: Path) -> Iterator[Path]:
    """The installation that a virtualenv's Python links to."""
    prefix = python.resolve().parent.parent
    if any(prefix.glob("lib*/python3*/os.py")):
        for hop in _hops(python):
            if hop.name.startswith("python") and os.access(hop, os.X_OK):
                yield hop
                for found in hop.parent.parent.glob("lib*/python3*/os.py"):
                    if (folder := found.parent.parent).resolve().parent == prefix:
                        yield folder


def _package(file: Path) -> Path | None:
    for folder in reversed(file.parents):
        is_virtualenv = (folder / "pyvenv.cfg").exists() and (folder / "bin/python").exists()
        if (is_virtualenv or folder.name == "node_modules") and _is_real(folder):
            return folder
    return None


def _hops(path: Path) -> Iterator[Path]:
    """A path, and each that it links to."""
    yield path
    for _ in range(_MAX_LINKS):
        if not path.is_symlink():
            return
        path = Path(os.path.normpath(path.parent.resolve() / path.readlink()))
        yield path


def _is_real(path: Path) -> bool:
    return os.path.realpath(path) == str(path)
