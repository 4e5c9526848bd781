"""Real toolchains, on the host and in the sandbox by turns. The cases are in toolchains.toml.

Needs conda, cargo, go, CMake, Chromium, and Debian's maven,
libmaven-compiler-plugin-java and junit5.
The Python and Node tools are installed into .tools on the first run.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.registry import maven_pages, package_registry
from tests.support.workspace import SECRET, put

pytestmark = [pytest.mark.live, pytest.mark.timeout(900)]
CASES = tomllib.loads(Path(__file__).with_name("toolchains.toml").read_text())
TOOLS = Path(__file__).parents[2] / ".tools"
FROM_PYPI = ("poetry", "pipenv", "hatch", "pdm", "pre-commit")
# PDM 2.29 fails with hishel 2.
PINS = {"pdm": ["hishel<2"]}
FROM_NPM = {
    "pnpm-9": "pnpm@9",
    "pnpm-10": "pnpm@10",
    "yarn-1": "yarn@1",
    "yarn-4": "@yarnpkg/cli-dist@4",
}
NODE_PROJECT = (
    """{"name": "app", "scripts": {"test": "node -e \\"require('first'), require('second')\\""}}"""
)
QUIET = {
    "VIRTUALENV_NO_PERIODIC_UPDATE": "1",
    "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring",
    "GOTOOLCHAIN": "local",
}


def programs_for(name):
    """The folders for PATH. None of them is active as a virtualenv."""
    folder = TOOLS / "toolchains" / name.removesuffix("-first-inside")
    if name in FROM_PYPI and not (folder / "links" / name).exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder / "venv"], check=True)
        subprocess.run(
            [folder / "venv/bin/pip", "install", "-q", name, *PINS.get(name, ())], check=True
        )
        (folder / "links").mkdir(exist_ok=True)
        (folder / "links" / name).symlink_to(folder / "venv/bin" / name)
    if folder.name in FROM_NPM and not (folder / "node_modules/.bin").exists():
        subprocess.run(["npm", "install", "--prefix", folder, FROM_NPM[folder.name]], check=True)
    found = [folder / "links", folder / "node_modules/.bin"]
    for program in (name.replace("maven", "mvn"), "node"):
        found += [Path(path).parent for path in [shutil.which(program)] if path]
    return [*(str(path) for path in found if path.exists()), "/usr/local/bin:/usr/bin:/bin"]


def contents(home):
    files = (path for path in home.rglob("*") if path.is_file() and ".fuse" not in path.parts)
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


@pytest.mark.parametrize("name", CASES)
def test_a_project_works_on_the_host_then_inside_then_on_the_host(name, fuse, tmp_path):
    case = CASES[name]
    files = case.get("files", {})
    if case.get("node"):
        files = {"package.json": NODE_PROJECT, "~/.npmrc": "registry=REGISTRY/npm/\n", **files}
    fuse.env |= QUIET | {"PATH": ":".join(programs_for(name))}
    fuse.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    fuse.git_init()

    # Commands pass the proxy by for 127.0.0.1 alone.
    with package_registry("127.0.0.1" if case.get("direct") else "127.0.0.2") as registry:
        # Whatever a tool would send elsewhere ends at the registry.
        strays = {"https_proxy": registry.url, "no_proxy": "127.0.0.1,127.0.0.2"}
        host_environment = fuse.env | strays | {"MAVEN_OPTS": f"-Duser.home={fuse.home}"}

        def on_host(script):
            command = ["bash", "-ec", f"exec 2>&1; {script}"]
            done = subprocess.run(
                command,
                cwd=fuse.workspace,
                env=host_environment,
                input="",
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, done.stdout[-4000:]
            return done.stdout

        compiler = ""
        if name == "maven":
            registry.pages |= maven_pages(tmp_path)
            plugins = Path("/usr/share/maven-repo/org/apache/maven/plugins")
            compiler = next(plugins.glob("maven-compiler-plugin/*")).name
        for path, text in files.items():
            file = fuse.home / path[2:] if path[:2] == "~/" else fuse.workspace / path
            put(file, text.replace("REGISTRY", registry.url).replace("COMPILER", compiler))
        fuse.configure(sandbox={"network": {"allow": [registry.address]}})

        on_host(case["host"].replace(" && ", "\n"))
        before = contents(fuse.home)
        no_secret = f"if grep -rqs {SECRET} ~ /.cargo; then exit 9; fi"
        script = f"set -e; exec 2>&1; {case['inside']}\n{no_secret}".replace(" && ", "\n")
        inside = fuse.run("sandbox", "run", "--", script).stdout
        assert contents(fuse.home) == before
        again = on_host(case["again"].replace(" && ", "\n"))

    for word in case.get("printed", ["first", "second"]):
        assert word in inside
        assert word in again
