"""The package registries that this user's tools really use, mirrors included."""

import re
import shutil
import subprocess
import tomllib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import anyio
import httpx2

from fuse_daemon.services.network import NetworkSettingError, Upstream
from fuse_sandbox.host_environment import without_paths_into

_SECONDS = 8
_URL = re.compile(r"""https?://[^\s"'<>|,\\)]+""")
_HOST = re.compile(r"[a-z0-9][a-z0-9._-]*")
_INDEX_VARIABLES = re.compile(r"(?:PIP|UV)_(?:EXTRA_|DEFAULT_)?INDEX(?:_URL)?")
_MAX_PAGE_BYTES = 64 << 10
_MAX_REDIRECTS = 5


def registry_hosts(environment: Mapping[str, str], cwd: Path) -> list[str]:
    """Returns only hosts and ports, as a registry's URL may hold a token."""
    return UserTools(environment, cwd).index_hosts()


def host_of(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        if _HOST.fullmatch(host := parts.hostname or ""):
            return host if parts.port in (None, 80, 443) else f"{host}:{parts.port}"
    return ""


class UserTools:
    """Runs the user's package tools in `/`, as a project could plant a host or a program."""

    def __init__(self, environment: Mapping[str, str], cwd: Path) -> None:
        self.home = Path(environment.get("HOME") or Path.home())
        in_project = not self.home.resolve().is_relative_to(cwd)
        environment = without_paths_into(environment, [cwd] if in_project else [])
        self._path = environment["PATH"]
        quiet = {"COLUMNS": "500", "GOTOOLCHAIN": "local", "NPM_CONFIG_UPDATE_NOTIFIER": "false"}
        self._environment = {**environment, **quiet}

    def index_hosts(self) -> list[str]:
        with ThreadPoolExecutor() as pool:
            found = pool.map(lambda ask: ask(), (self.python, self.npm, self.go, self.cargo))
            return sorted({host for urls in found for url in urls if (host := host_of(url))})

    def python(self) -> list[str]:
        pip = "pip" if shutil.which("pip", path=self._path) else "pip3"
        settings = self.run(pip, "config", "list")
        indexes = _urls(r"index-url=(.*)", settings)
        for name, value in self._environment.items():
            if _INDEX_VARIABLES.fullmatch(name):
                indexes += _URL.findall(value)
        folder = Path(self._environment.get("XDG_CONFIG_HOME") or self.home / ".config")
        indexes += _toml_urls(folder / "uv/uv.toml", ("url", "index-url", "extra-index-url"))
        # The help is the one place where these tools state their default.
        default = r"(?s)--index-url.{0,200}?default:? <?(\S+)"
        indexes += _urls(default, self.run(pip, "download", "--help")) or _urls(
            default, self.run("uv", "pip", "install", "--help")
        )
        with ThreadPoolExecutor() as pool:
            files = pool.map(lambda url: anyio.run(_file_url, url, self._environment), set(indexes))
            return indexes + list(files)

    def npm(self) -> list[str]:
        settings = self.run("npm", "config", "list", "--json")
        return _urls(r'"(?:@[^"]+:)?registry":(.*)', settings)

    def go(self) -> list[str]:
        proxies, _, checksums = self.run("go", "env", "GOPROXY", "GOSUMDB").partition("\n")
        urls = _URL.findall(proxies)
        if (checksums := checksums.strip()) not in ("", "off"):
            urls += _URL.findall(checksums) or [f"https://{checksums.partition('+')[0]}"]
        return urls

    def cargo(self) -> list[str]:
        folder = Path(self._environment.get("CARGO_HOME") or self.home / ".cargo")
        return _toml_urls(folder / "config.toml", ("registry", "index"))

    def run(self, name: str, *arguments: str) -> str:
        if program := shutil.which(name, path=self._path):
            with suppress(OSError, subprocess.SubprocessError):
                return subprocess.check_output(
                    [program, *arguments],
                    cwd="/",
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    timeout=_SECONDS,
                    errors="replace",
                )
        return ""


def _urls(setting: str, text: str) -> list[str]:
    return [url for value in re.findall(setting, text) for url in _URL.findall(value)]


def _toml_urls(path: Path, keys: tuple[str, ...]) -> list[str]:
    """The URLs under these keys, at any depth."""

    def find(key: str, value: object) -> Iterator[str]:
        if isinstance(value, dict):
            for name, item in value.items():
                yield from find(name, item)
        elif isinstance(value, list):
            for item in value:
                yield from find(key, item)
        elif key in keys:
            yield from _URL.findall(str(value))

    try:
        return list(find("", tomllib.loads(path.read_text("utf-8-sig"))))
    except (OSError, ValueError):
        return []


async def _file_url(index: str, environment: Mapping[str, str]) -> str:
    """An index often serves its files from a second host, which only its links reveal."""
    with suppress(httpx2.HTTPError, httpx2.InvalidURL, NetworkSettingError, OSError, ValueError):
        request = httpx2.Request("GET", f"{index.rstrip('/')}/pip/")
        for _ in range(_MAX_REDIRECTS + 1):
            # Another host may need another proxy.
            transport = await Upstream.of(str(request.url), environment).transport()
            async with httpx2.AsyncClient(transport=transport, timeout=3) as client:
                response = await client.send(request, stream=True)
                if response.next_request is None:
                    return await _first_file(response)
                request = response.next_request
    return ""


async def _first_file(response: httpx2.Response) -> str:
    text = ""
    async for piece in response.aiter_text():
        text += piece
        if link := re.search(r'href="([^"]+\.(?:whl|tar\.gz))', text):
            return urljoin(str(response.url), link[1])
        if len(text) > _MAX_PAGE_BYTES:
            break
    return ""
