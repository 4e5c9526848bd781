import base64
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from fuse_daemon.engine.tool import Ruling
from fuse_sandbox.view import environments, installs
from tests.support.workspace import SECRET, put, web_server

pytestmark = pytest.mark.anyio
REPOSITORY = Path(__file__).parents[2]


def wheel():
    data, info = io.BytesIO(), "greet-1.0.dist-info"
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("greet.py", "print('greetings')")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n")
        tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        archive.writestr(f"{info}/WHEEL", tags)
        archive.writestr(f"{info}/RECORD", "")
    return data.getvalue()


def tarball():
    data = io.BytesIO()
    files = {
        "package.json": b'{"name":"greet","version":"1.0.0"}',
        "index.js": b"console.log('hi')",
    }
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


@pytest.fixture
def registry(project):
    async def only_the_registry(tool, args, call):
        return Ruling(args["port"] == server.port, "Permission denied.")

    project.review = only_the_registry
    name = "greet-1.0-py3-none-any.whl"
    pages = {"/simple/greet/": f'<a href="/{name}">{name}</a>'.encode(), f"/{name}": wheel()}
    with web_server(pages) as server:
        base = f"127.0.0.1:{server.port}"
        release = {"name": "greet", "version": "1.0.0", "dist": {"tarball": f"http://{base}/g.tgz"}}
        listing = {
            "name": "greet",
            "dist-tags": {"latest": "1.0.0"},
            "versions": {"1.0.0": release},
        }
        pages |= {"/greet": json.dumps(listing).encode(), "/g.tgz": tarball()}
        index = f"http://user:{SECRET}@{base}/simple"
        put(project.home / ".config/pip/pip.conf", f"[global]\r\nindex-url = {index}\r\n")
        put(project.home / ".config/uv/uv.toml", f'index-url = "{index}"\n')
        put(project.home / ".npmrc", f"registry=http://{base}/\n//{base}/:_authToken={SECRET}\n")
        yield {"network": {"allow": [base]}}
    assert not [headers for _, headers in server.seen if headers["Authorization"]]


async def test_make_and_gcc(project, loop):
    put(project.path / "hello.c", '#include <stdio.h>\nint main(void) { puts("built"); }\n')
    assert await loop.ok("make -s hello CC=gcc && ./hello") == "built\n"


async def test_pytest_from_a_virtualenv_outside_the_workspace(project, loop):
    project.environment["PATH"] = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    code = "import multiprocessing as m\ndef test():\n    assert m.Pool(1).map(abs, [-1]) == [1]\n"
    put(project.path / "test_it.py", code)
    assert "1 passed" in await loop.ok("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q")


async def test_uv_and_pip_install_from_the_users_mirror(project, registry):
    uv = shutil.which("uv") or REPOSITORY / ".tools/bin/uv"
    shutil.copy(uv, put(project.home / ".local/bin/uv"))
    project.environment["PATH"] += f":{project.home}/.local/bin"
    async with project.open(sandbox=registry) as loop:
        install = "uv venv -q --python python3 && uv pip install -q greet"
        assert await loop.ok(f"{install} && .venv/bin/python -m greet") == "greetings\n"
        install = "python3 -m pip install -q --disable-pip-version-check --target lib greet"
        assert (await loop.ok(f"{install} && python3 lib/greet.py")).endswith("greetings\n")


async def test_npm_from_nvm_installs_and_its_cache_persists_per_project(project, registry):
    programs = project.home / ".nvm/versions/node/v1/bin"
    programs.mkdir(parents=True)
    shutil.copy(shutil.which("node"), programs)
    project.environment["PATH"] = f"{programs}:{Path(shutil.which('npm')).parent}:/usr/bin:/bin"
    put(project.path / "package.json", "{}")
    install = "npm install --silent --no-audit --no-update-notifier greet"
    async with project.open(sandbox=registry) as loop:
        text = await loop.ok(f"""{install} && node -p "require('greet'), process.execPath" """)
        assert text == f"hi\n{programs}/node\n"
    async with project.open() as loop:
        await loop.ok(f"rm -r node_modules && {install} --offline")
    project.path = put(project.root / "other/file").parent
    async with project.open() as loop:
        assert await loop.ok("ls -A $XDG_CACHE_HOME") == "[No output.]"


async def test_a_virtualenv_under_home_on_a_python_under_home(project, loop):
    base = project.home / "pythons/3"
    python = Path(sys.executable).resolve()
    shutil.copy(python, put(base / "bin/python3"))
    (base / "bin/python3").chmod(0o755)
    (base / "lib").symlink_to(Path(sys.base_prefix, "lib"))
    virtualenv = project.home / ".virtualenvs/work"
    subprocess.run([base / "bin/python3", "-m", "venv", "--without-pip", virtualenv], check=True)
    project.environment["PATH"] = f"{virtualenv}/bin:/usr/bin:/bin"
    assert await loop.ok("python -c 'import sys; print(sys.prefix)'") == f"{virtualenv}\n"
    assert "allows writes only in" in await loop.fails(f"touch {virtualenv}/planted")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def poetry_environment(project):
    put(project.path / "pyproject.toml", "")
    digest = base64.urlsafe_b64encode(hashlib.sha256(bytes(project.path)).digest())[:8].decode()
    folder = project.home / f".cache/pypoetry/virtualenvs/app-{digest}-py3.11"
    put(folder / "pyvenv.cfg", "")
    put(folder / "lib/python3.11/site-packages/six.py", "six")
    (folder / "bin").mkdir()
    return folder


async def test_an_environment_under_home_is_a_private_copy_that_follows_the_users(project):
    folder = poetry_environment(project)
    packages = folder / "lib/python3.11/site-packages"
    other = put(folder.with_name("other-AAAAAAAA-py3.11") / "pyvenv.cfg")
    name = folder.name.removesuffix("-py3.11")
    put(
        folder.with_name("envs.toml"),
        f'[other-AAAAAAAA]\nminor = "3.9"\n[{name}]\nminor = "3.11"\n',
    )
    before = contents(project.home / ".cache")
    async with project.open() as loop:
        assert await loop.ok("cat $POETRY_VIRTUALENVS_PATH/app*/lib/*/*/six.py") == "six"
        assert "other" not in await loop.ok("cd $POETRY_VIRTUALENVS_PATH && ls && cat envs.toml")
        await loop.ok(f"echo changed > {packages}/six.py && touch {packages}/new.py")
        await loop.cannot_read(other)
    assert contents(project.home / ".cache") == before
    assert "works on a copy" in project.payloads("notice")[0]["text"]
    async with project.open() as loop:
        assert await loop.ok(f"ls {packages}") == "new.py\nsix.py\n"
    put(packages / "users.py")
    async with project.open() as loop:
        assert await loop.ok(f"ls {packages}") == "six.py\nusers.py\n"


async def test_an_environment_that_is_large_or_on_path_is_read_only(project, monkeypatch):
    folder = poetry_environment(project)
    with monkeypatch.context() as patch:
        patch.setattr(environments, "MAX_COPIED_BYTES", 1)
        async with project.open() as loop:
            assert "Read-only" in await loop.fails(f"touch {folder}/planted")
    assert "write_roots" in project.payloads("notice")[0]["text"]
    project.environment["PATH"] = f"{folder}/bin:/usr/bin:/bin"
    async with project.open() as loop:
        assert "Read-only" in await loop.fails(f"touch {folder}/bin/ls")
    async with project.open(permissions={"auto": {"trust_sandbox": True}}) as loop:
        await loop.ok(f"touch {folder}/bin/new")
    assert not (folder / "bin/new").exists()


async def test_no_command_changes_a_cache_through_a_hard_link(project, monkeypatch):
    cached = put(project.home / ".cache/uv/six.py", "six")
    cached.chmod(0o755)

    def install(marker, name):
        put(project.path / marker, "")
        (file := put(project.path / name)).unlink()
        file.hardlink_to(cached)
        return file

    files = [
        install(".venv/pyvenv.cfg", ".venv/lib/python3/site-packages/six.py"),
        install("web/node_modules/.modules.yaml", "web/node_modules/.pnpm/six/index.js"),
    ]
    async with project.open() as loop:
        for file in files:
            assert await loop.ok(f"test -x {file} && echo ty >> {file} && cat {file}") == "sixty\n"
    later = install(".venv/pyvenv.cfg", ".venv/lib/python3/site-packages/later.py")
    monkeypatch.setattr(installs, "MAX_SEPARATED_BYTES", 1)
    async with project.open() as loop:
        assert "Read-only" in await loop.fails(f"echo ty >> {later}")
    assert ".venv is read-only" in project.payloads("notice")[0]["text"]
    assert cached.read_text() == "six"


@pytest.mark.parametrize(
    ("named", "store"),
    [
        ("HOME/stores/pnpm", "HOME/stores/pnpm"),
        *(
            (path, "HOME/.local/share/pnpm/store")
            for path in ("/etc", "HOME", "HOME/.fuse/x", "HOME/bin")
        ),
    ],
)
async def test_pnpms_store_is_private_at_the_users_path_and_replaces_nothing(project, named, store):
    named, store = (path.replace("HOME", str(project.home)) for path in (named, store))
    put(project.path / "pnpm-lock.yaml", "")
    put(
        project.path / "node_modules/.modules.yaml", f"layoutVersion: 5\r\nstoreDir: {named}/v3\r\n"
    )
    project.environment["PATH"] += f":{project.home}/bin"
    put(Path(store, "v3/users"))
    async with project.open() as loop:
        assert f"store-dir={store}\n" in await loop.ok("cat ~/.config/pnpm/rc")
        assert await loop.ok(f"cd {store} && touch own && ls") == "own\n"
    assert os.listdir(store) == ["v3"]


async def test_settings_arrive_without_credentials(project, loop):
    url = f"https://me:{SECRET}@mirror.test/r"
    put(project.path / "pom.xml", "")
    put(project.path / "yarn.lock", "")
    mirror = f"<mirror><id>a</id><mirrorOf>*</mirrorOf><url>{url}</url></mirror>"
    settings = {
        ".npmrc": f"@own:registry = {url}\n//mirror.test/:_authToken={SECRET}\n",
        ".yarnrc.yml": f'npmRegistryServer: "{url}"\nnpmAuthToken: {SECRET}\n',
        ".condarc": f"channels:\n  - https://mirror.test/t/{SECRET}/r\nssl_key: {url}",
        ".m2/settings.xml": f"<settings><p>{SECRET}</p><mirrors>{mirror}</mirrors></settings>",
        ".cargo/config.toml": f'[registries.own]\nindex = "sparse+{url}"\ntoken = "{SECRET}"\n',
    }
    for name, text in settings.items():
        put(project.home / name, "\ufeff" + text.replace("\n", "\r\n"))
    for name in settings:
        text = await loop.ok(f"cat /{name}" if "cargo" in name else f"cat ~/{name}")
        assert "https://mirror.test/r" in text
        assert SECRET not in text


async def test_a_jvm_asks_the_proxy(project, loop):
    source = """class A { public static void main(String[] a) { for (String url : a) try {
        new java.net.URL(url).openStream(); } catch (Exception e) { System.out.println(e); } } }"""
    put(project.path / "A.java", source)
    output = await loop.ok("java A.java http://plain.test/ https://secure.test/")
    assert output.count("403") == 2
    assert [args["host"] for _, args, _ in project.asked] == ["plain.test", "secure.test"]


async def test_chromium_renders_a_page(project, loop):
    put(project.path / "page.html", "<body><script>document.body.append(6 * 7)</script>")
    quiet = "--no-proxy-server --disable-background-networking --disable-component-update"
    assert "42</body>" in await loop.ok(
        f"chromium --headless {quiet} --dump-dom file://$PWD/page.html"
    )
