"""The environment of a command: an allow-list, never the whole of the user's."""

import os
import pwd
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from fuse_sandbox.spec import PROXY_PORT
from fuse_sandbox.tables import table

# Where a project's private cache appears.
CACHE = Path("/var/cache/fuse")


def variables(
    environment: Mapping[str, str],
    is_secret: Callable[[str], bool],
    passed: Iterable[str],
    *,
    sandboxed: bool,
) -> dict[str, str]:
    names = table("environment")
    allowed = {*names["allowed"], *names["certificates"], *(() if sandboxed else names["host"])}
    prefixes = tuple(name[:-1] for name in allowed if name.endswith("*"))
    chosen = {
        name: value
        for name, value in environment.items()
        # PATH may hold a weak password, such as "postgres", by chance.
        if name == "PATH"
        or ((name in allowed or name.startswith(prefixes)) and not is_secret(value))
    }
    if "PATH" in chosen:
        # A relative entry would run a workspace's file under the name of a harmless program.
        chosen["PATH"] = ":".join(filter(os.path.isabs, chosen["PATH"].split(":"))) or os.defpath
    chosen |= names["fixed"]
    if sandboxed:
        # Unset, it would turn `$TMPDIR/x` into `/x`.
        chosen["TMPDIR"] = "/tmp"
        chosen |= {name: str(CACHE / below) for name, below in names["caches"].items()}
    chosen |= {name: environment[name] for name in passed if name in environment}
    return chosen | _proxy_settings(chosen, environment.get("HOME", "")) if sandboxed else chosen


def _proxy_settings(chosen: Mapping[str, str], home: str) -> dict[str, str]:
    """For the programs that do not read HTTPS_PROXY."""
    java = [
        f"-D{scheme}.proxy{key}={value}"
        for scheme in ("http", "https")
        for key, value in (("Host", "127.0.0.1"), ("Port", PROXY_PORT))
    ]
    # Maven 3.9 and later heed those only if told to.
    java.append("-Daether.connector.http.useSystemProperties=true")
    if home and '"' not in home and home != _home_in_user_database():
        java.append(f'"-Duser.home={home}"')
    return {
        "JAVA_TOOL_OPTIONS": " ".join([chosen.get("JAVA_TOOL_OPTIONS", ""), *java]).strip(),
        "YARN_HTTPS_PROXY": f"http://127.0.0.1:{PROXY_PORT}",
    }


def _home_in_user_database() -> str:
    """A JVM takes that, and not the variable."""
    try:
        return pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        return ""
