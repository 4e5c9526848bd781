"""Everything that a local user's toolchains need in a sandbox."""

from collections.abc import Callable, Mapping
from pathlib import Path

from fuse_sandbox.spec import Mount
from fuse_sandbox.tables import table
from fuse_sandbox.view.environments import provide_environments
from fuse_sandbox.view.home import SandboxHome
from fuse_sandbox.view.installs import find_projects, separate_installs
from fuse_sandbox.view.package_managers import provide_package_managers
from fuse_sandbox.view.pre_commit import provide_pre_commit
from fuse_sandbox.view.roots import Roots
from fuse_sandbox.view.toolchains import toolchain_mounts

_CHROMIUM_SETTINGS = Path("/etc/chromium.d")
_CHROMIUM_FLAGS = Path(__file__).with_name("chromium-flags")


def provision(
    roots: Roots,
    environment: Mapping[str, str],
    state: Path,
    is_secret: Callable[[str], bool],
    *,
    may_shadow_programs: bool,
    can_mount: bool = True,
) -> SandboxHome:
    """Blocking."""
    toolchains = toolchain_mounts(roots, environment)
    home = SandboxHome(roots, environment, state, toolchains, is_secret, can_mount)
    _provide_browsers(home)
    provide_pre_commit(home)
    projects, installs = find_projects(roots)
    provide_environments(home, projects, may_shadow_programs=may_shadow_programs)
    # Last of those in HOME, so that it sees every place that is taken.
    provide_package_managers(home)
    separate_installs(home, installs)
    return home


def system_browser_mounts(*, can_mount: bool = True) -> list[Mount]:
    if not _CHROMIUM_SETTINGS.is_dir():
        return []
    if not can_mount:
        return [Mount.read(_CHROMIUM_SETTINGS)]
    own = [Mount.read(file) for file in _CHROMIUM_SETTINGS.iterdir() if file.is_file()]
    return [*own, Mount.read(_CHROMIUM_FLAGS, _CHROMIUM_SETTINGS / "fuse")]


def _provide_browsers(home: SandboxHome) -> None:
    """Those that test tools have downloaded."""
    for variable, template in table("browsers").items():
        folder = home.user_path(f"${variable}|{template}")
        if mounts := home.roots.read_only(folder):
            home.mounts += mounts
            home.variables[variable] = str(folder)
