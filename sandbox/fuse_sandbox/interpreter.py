"""fuse's own Python, as a sandbox runs it."""

import marshal
import os
import site
import sys
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path

from fuse_sandbox.spec import Mount

PYTHON = os.path.realpath(sys.executable)
_PACKAGES = ("fuse_daemon", "fuse_policy", "fuse_proto", "fuse_sandbox")
# The worker's code arrives on a descriptor, so it needs no mount and no command can alter it.
_LOADER = """import marshal,sys
with open(int(sys.argv.pop(1)),'rb') as f: modules=marshal.loads(f.read())
for name,code in modules: m=sys.modules[name]=type(sys)(name); exec(code,m.__dict__)
m.main(sys.argv[1:])"""


def command(code_descriptor: int) -> list[str]:
    return [PYTHON, "-I", "-S", "-X", "utf8", "-c", _LOADER, str(code_descriptor)]


@cache
def bundle(*modules: str) -> bytes:
    """Modules of `fuse_sandbox.worker` in import order. The last one's `main` runs."""
    compiled = []
    for module in modules:
        name = f"fuse_sandbox.worker.{module}"
        path = Path(__file__).with_name("worker") / f"{module}.py"
        compiled.append((name, SourceFileLoader(name, str(path)).get_code(name)))
    return marshal.dumps(compiled)


@cache
def interpreter_mounts() -> tuple[Mount, ...]:
    """Returns mounts for Python and its library. The whole prefix may be ~/.local."""
    prefix = Path(sys.base_prefix).resolve()
    paths = (Path(PYTHON), prefix / "lib", prefix / sys.platlibdir)
    return tuple(Mount.read(path) for path in dict.fromkeys(paths) if path.exists())


@cache
def package_folders() -> tuple[Path, ...]:
    from importlib.util import find_spec

    found = map(find_spec, _PACKAGES)
    return tuple(Path(package.origin).parent for package in found if package and package.origin)


@cache
def library_mounts() -> tuple[Mount, ...]:
    """What `sys.executable -I -m module` needs to import fuse and its libraries."""
    paths = [Path(path) for path in site.getsitepackages()]
    if sys.prefix != sys.base_prefix:
        paths.append(Path(sys.prefix))
    paths += package_folders()
    mounts = [Mount.read(path) for path in paths if path.exists()]
    # A virtualenv may reach its interpreter through further links.
    link = Path(sys.executable)
    while link.is_symlink():
        link = Path(os.path.normpath(link.parent / link.readlink()))
        if not link.is_relative_to(sys.prefix):
            prefix = link.parent.parent
            mounts += [Mount.read(path) for path in (link, prefix / "lib") if path.exists()]
    return tuple(mounts)
