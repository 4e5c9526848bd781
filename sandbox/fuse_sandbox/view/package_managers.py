"""Private stores for package managers, and the user's settings for them without credentials."""

import json
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from fuse_sandbox.plan import within
from fuse_sandbox.spec import login_variable
from fuse_sandbox.tables import table
from fuse_sandbox.view.home import SandboxHome, read_settings
from fuse_sandbox.view.mirrors import without_credentials
from fuse_sandbox.view.roots import real
from fuse_sandbox.view.variables import CACHE

_STORE = re.compile(r"""^\s*"?store-?dir"?\s*[:=]\s*["']?([^"'\n]+)""", re.IGNORECASE | re.M)
_STORE_SETTERS = ("node_modules/.modules.yaml", "pnpm-workspace.yaml", ".npmrc")


def provide_package_managers(home: SandboxHome) -> None:
    home.private_file(home.roots.home / ".npmrc", _npm_settings(home.roots.home / ".npmrc"))
    if home.uses("pnpm", "pnpm-lock.yaml"):
        _pnpm(home)
    if home.uses("yarn", "yarn.lock"):
        _yarn(home)
    if home.uses("mvn", "pom.xml"):
        _maven(home)
    _cargo(home)
    _conda(home)


def _npm_settings(file: Path) -> Iterator[str]:
    """Registries, and what decides the layout of node_modules."""
    for line in read_settings(file).splitlines():
        key, _, value = (part.strip(" \t\"'") for part in line.partition("="))
        if re.fullmatch(r"(@[\w.-]+:)?registry", key) and (url := without_credentials(value)):
            yield f"{key}={url}"
        elif key.removesuffix("[]") in table("settings")["npm"]:
            yield f"{key}={value}"


def _pnpm(home: SandboxHome) -> None:
    """pnpm refuses a node_modules that was made from a store at another path."""
    own_file = home.user_path("$XDG_CONFIG_HOME/pnpm/rc|~/.config/pnpm/rc")
    store = _users_pnpm_store(home, own_file)
    if (named := _projects_pnpm_store(home)) and _may_be_store(home, named):
        store = named
    if not within(real(store), [home.roots.workspace]) and not home.private_folder("pnpm", store):
        store = CACHE / "pnpm"
    home.variables["pnpm_config_store_dir"] = str(store)
    # With no terminal, pnpm's question would end the command as if it had succeeded.
    settings = [*_npm_settings(own_file), f"store-dir={store}", "confirm-modules-purge=false"]
    if not home.private_file(home.roots.home / ".config/pnpm/rc", settings):
        # The second choice, as npm warns of this name at every start.
        home.variables["npm_config_store_dir"] = str(store)


def _users_pnpm_store(home: SandboxHome, own_file: Path) -> Path:
    variables = {name.lower(): value for name, value in home.environment.items()}
    named = [variables.get(f"{tool}_config_store_dir", "") for tool in ("pnpm", "npm")]
    for file in (home.roots.home / ".npmrc", own_file, own_file.with_name("config.yaml")):
        named += _STORE.findall(read_settings(file))
    if store := next(filter(None, named), ""):
        return _absolute(home, store, home.roots.workspace)
    top, device = home.roots.workspace, home.roots.workspace.stat().st_dev
    if not home.roots.home.exists() or home.roots.home.stat().st_dev == device:
        return home.user_path(
            "$PNPM_HOME/store|$XDG_DATA_HOME/pnpm/store|~/.local/share/pnpm/store"
        )
    # Hard links need one file system, so pnpm takes the highest folder on it that it may write to.
    for parent in top.parents:
        if parent.stat().st_dev == device and os.access(parent, os.W_OK):
            top = parent
    return top / ".pnpm-store"


def _projects_pnpm_store(home: SandboxHome) -> Path | None:
    for name in _STORE_SETTERS:
        for folder in (home.roots.workspace, home.roots.top):
            file = folder / name
            if real(file) == file and (found := _STORE.search(read_settings(file))):
                return _absolute(home, re.sub(r"/v\d+$", "", found[1].strip()), folder)
    return None


def _may_be_store(home: SandboxHome, path: Path) -> bool:
    """A command may have written this path, so it must not take the place of anything."""
    if len(str(path)) > 255 or not str(path).isprintable():
        return False
    if within(path, [home.roots.workspace]):
        return True
    below = any(within(mount.target, [real(path)]) for mount in home.mounts)
    # Other stand-ins and the private cache go in these.
    taken = [home.roots.home / name for name in (".cache", ".config", ".npmrc")]
    placed = within(real(path), [home.roots.home]) or real(path).name == ".pnpm-store"
    in_use = below or home.is_shown(real(path)) or home.has_programs_in(path) or path in taken
    in_use = in_use or within(real(path), [home.roots.private])
    return placed and not in_use and not any(each.is_file() for each in (path, *path.parents))


def _absolute(home: SandboxHome, path: str, base: Path) -> Path:
    path = re.sub(r"^(~|\$\{HOME\})(?=/)", lambda _: str(home.roots.home), path.strip())
    return Path(os.path.normpath(base / path))


def _yarn(home: SandboxHome) -> None:
    """Yarn 2 and later write the path of their cache into the project's .pnp.cjs."""
    folder = home.user_path("$YARN_GLOBAL_FOLDER|$XDG_DATA_HOME/yarn/berry|~/.yarn/berry")
    placed = home.private_folder("yarn", folder)
    if not placed or folder != home.roots.home / ".yarn/berry":
        home.variables["YARN_GLOBAL_FOLDER"] = str(folder if placed else CACHE / "yarn-global")
    for name, key in ((".yarnrc", "registry"), (".yarnrc.yml", "npmRegistryServer:")):
        file = home.roots.home / name
        urls = re.findall(rf"""^{key}\s+["']?([^"'\s]+)""", read_settings(file), re.MULTILINE)
        kept = list(filter(None, map(without_credentials, urls)))[:1]
        home.private_file(file, (f"{key} {json.dumps(url)}" for url in kept))


def _maven(home: SandboxHome) -> None:
    from xml.etree import ElementTree

    folder = home.roots.home / ".m2"
    if not home.private_folder("maven", folder / "repository"):
        home.variables["MAVEN_OPTS"] = f"-Dmaven.repo.local={CACHE / 'maven'}"
    lines, logins = [], []
    for file in (folder / "settings.xml", Path("/etc/maven/settings.xml")):
        if not (text := read_settings(file).lstrip()):
            continue
        try:
            settings = ElementTree.fromstring(text)
        except ElementTree.ParseError as error:
            home.warnings.append(f"The sandbox does not get the mirrors in {file}: {error}.")
            continue
        with_login = {each.text for each in settings.iterfind("{*}servers/{*}server/{*}id")}
        for mirror in settings.iterfind("{*}mirrors/{*}mirror"):
            kept = ElementTree.Element("mirror")
            for name in ("id", "mirrorOf", "url", "blocked"):
                if value := mirror.findtext(f"{{*}}{name}", "").strip():
                    value = without_credentials(value) if name == "url" else value
                    ElementTree.SubElement(kept, name).text = value
            if kept.findtext("url"):
                lines.append(ElementTree.tostring(kept, "unicode"))
                if kept.findtext("id") in with_login:
                    logins.append(_maven_login(kept.findtext("id", ""), kept.findtext("url", "")))
    if lines:
        servers = ["<servers>", *logins, "</servers>"] if logins else []
        mirrors = ["<mirrors>", *lines, "</mirrors>"]
        home.private_file(
            folder / "settings.xml", ["<settings>", *mirrors, *servers, "</settings>"]
        )


def _maven_login(server: str, url: str) -> str:
    """The credential broker sets this variable, if the host has a credential."""
    from xml.sax.saxutils import escape

    variable = login_variable(urlsplit(url).hostname or "")
    login = f"<username>__token__</username><password>${{env.{variable}}}</password>"
    return f"<server><id>{escape(server)}</id>{login}</server>"


def _cargo(home: SandboxHome) -> None:
    folder = home.user_path("$CARGO_HOME|~/.cargo")
    text = read_settings(folder / "config.toml") or read_settings(folder / "config")
    try:
        settings = tomllib.loads(text)
    except ValueError as error:
        home.warnings.append(f"The sandbox does not get the mirrors in {folder}: {error}.")
        return
    lines = []
    for section, url_key in (("source", "registry"), ("registries", "index")):
        entries = settings.get(section)
        for name, entry in entries.items() if isinstance(entries, dict) else ():
            fields = entry if isinstance(entry, dict) else {}
            values = {"replace-with": str(fields.get("replace-with", ""))}
            url = str(fields.get(url_key, ""))
            if plain := without_credentials(url.removeprefix("sparse+")):
                values[url_key] = "sparse+" * url.startswith("sparse+") + plain
            start = f"{section}.{json.dumps(name)}"
            lines += [f"{start}.{key} = {json.dumps(text)}" for key, text in values.items() if text]
    # Cargo reads this file in every folder above the project.
    home.private_file(Path("/.cargo/config.toml"), lines)


def _conda(home: SandboxHome) -> None:
    file = home.user_path("$CONDARC|~/.condarc")
    lines, key = [], ""
    for line in read_settings(file).splitlines():
        if found := re.match(r"(\w+)\s*:\s*(.*)", line):
            key, values = found[1], re.findall(r"""[^\s,\[\]"']+""", found[2].partition("#")[0])
            if key in table("settings")["conda"]:
                kept = ", ".join(map(_channel, values))
                lines.append(f"{key}: [{kept}]" if found[2][:1] == "[" else f"{key}: {kept}")
                # It keeps an installer's own channels out.
                lines[-1] += " #!final" * ("#!final" in found[2])
        elif key in table("settings")["conda"] and (
            found := re.match(r"""\s*-\s*["']?([^\s"']+)""", line)
        ):
            lines.append(f"  - {_channel(found[1])}")
    home.private_file(home.roots.home / ".condarc", lines)


def _channel(name: str) -> str:
    """Anaconda's tokens are a part of the path."""
    name = re.sub(r"(^|/)t/[^/]+(?=/|$)", "", name)
    return json.dumps(without_credentials(name) if "://" in name else name)
