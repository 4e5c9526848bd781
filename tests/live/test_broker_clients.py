"""Real clients through the broker, to a TLS server on loopback that insists on the token."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
from base64 import b64decode
from contextlib import ExitStack
from pathlib import Path

import pytest

from fuse_daemon.engine.tool import Ruling
from fuse_policy.judge import judge
from fuse_policy.types import Call, Mode, Place, Settings, Verdict
from tests.support.tls_site import archive, connect_proxy, npm_tarball, tls_site
from tests.support.workspace import Project, put

pytestmark = [pytest.mark.live, pytest.mark.anyio]
TOKEN = "dummy-token-4f9a1c07e2"
POM = "<project><modelVersion>4.0.0</modelVersion>{}</project>"
PARENT = "<groupId>g</groupId><artifactId>dummy</artifactId><version>1</version>"
MAVEN = (
    "<settings><servers><server><id>own</id><username>ann</username><password>{}</password>"
    "</server></servers><mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>{}/maven</url>"
    "</mirror></mirrors></settings>"
)
FILES = {
    "package.json": '{"name": "app"}',
    "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\n'
    '[dependencies]\ndummy = { version = "1", registry = "own" }\n',
    "src/lib.rs": "",
    "go.mod": "module app\n",
    "pom.xml": POM.format(f"<parent>{PARENT}<relativePath/></parent><artifactId>app</artifactId>"),
    "get.py": "import os, sys, urllib.request, httpx, requests\n"
    "url, login = sys.argv[1], {'Authorization': 'token ' + os.environ['FORGE']}\n"
    "assert all(each.get(url, headers=login).text == 'hello' for each in (requests, httpx))\n"
    "assert urllib.request.urlopen(urllib.request.Request(url, None, login)).read() == b'hello'\n",
    "get.mjs": "const headers = {authorization: `Bearer ${process.env.FORGE}`};\n"
    "process.exit(await (await fetch(process.argv[2], {headers})).text() === 'hello' ? 0 : 1);\n",
}
# By the program that each needs.
CLIENTS = {
    "curl": 'curl -fsS -u "ann:$FORGE" $URL/hello',
    "gh": "export GH_HOST=${URL#https://} GH_ENTERPRISE_TOKEN=$FORGE; "
    "gh api $URL/hello && gh api $URL/api/graphql -f query='{ viewer { login } }'",
    "git": "cd /tmp && git clone -q $URL/repo.git && test -e repo/file",
    "pip": "pip download -q --disable-pip-version-check -d out dummy && ls out/dummy*",
    "uv": "uv pip install -q --target out dummy && ls out/dummy*",
    "npm": "npm install dummy && npm audit && ls node_modules/dummy",
    "cargo": "CARGO_REGISTRIES_OWN_INDEX=sparse+$URL/cargo/ CARGO_REGISTRIES_OWN_TOKEN=$FORGE "
    "cargo fetch",
    "go": "GOSUMDB=off GOFLAGS=-modcacherw go mod download example.test/dummy@v1.0.0",
    "mvn": "mvn -B -q validate",
    "python": "python get.py $URL/hello",
    "node": "node get.mjs $URL/hello",
}


def pages(url):
    wheel, module = "dummy-1.0-py3-none-any.whl", "module example.test/dummy\n"
    facts = {
        "METADATA": "Metadata-Version: 2.1\nName: dummy\nVersion: 1.0\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    package = {"name": "dummy", "version": "1.0.0"}
    manifest = '[package]\nname = "dummy"\nversion = "1.0.0"\n'
    crate = archive({"dummy-1.0.0/Cargo.toml": manifest, "dummy-1.0.0/src/lib.rs": ""}, False)
    listed = {"name": "dummy", "vers": "1.0.0", "deps": [], "features": {}}
    return {
        "/hello": b"hello",
        "/api/graphql": {"data": {"viewer": {"login": "ann"}}},
        "/simple/dummy/": f'<a href="/{wheel}">{wheel}</a>'.encode(),
        f"/{wheel}": archive({f"dummy-1.0.dist-info/{k}": v for k, v in facts.items()}, True),
        "/npm/dummy": {
            "name": "dummy",
            "dist-tags": {"latest": "1.0.0"},
            "versions": {"1.0.0": package | {"dist": {"tarball": f"{url}/npm/dummy.tgz"}}},
        },
        "/npm/dummy.tgz": npm_tarball(package),
        "/npm/-/npm/v1/security/advisories/bulk": {},
        "/cargo/config.json": {"dl": f"{url}/crates", "auth-required": True},
        "/cargo/du/mm/dummy": listed | {"cksum": hashlib.sha256(crate).hexdigest()},
        "/crates/dummy/1.0.0/download": crate,
        "/go/example.test/dummy/@v/v1.0.0.info": {"Version": "v1.0.0"},
        "/go/example.test/dummy/@v/v1.0.0.mod": module.encode(),
        "/go/example.test/dummy/@v/v1.0.0.zip": archive(
            {"example.test/dummy@v1.0.0/go.mod": module}, True
        ),
        "/maven/g/dummy/1/dummy-1.pom": POM.format(f"{PARENT}<packaging>pom</packaging>").encode(),
    }


def has_token(request):
    scheme, _, value = request.headers.get("Authorization", "").rpartition(" ")
    return (b64decode(value).decode().partition(":")[2] if scheme == "Basic" else value) == TOKEN


def git_backend(request, root):
    path, _, query = request.path.partition("?")
    variables = {
        "GIT_PROJECT_ROOT": str(root),
        "GIT_HTTP_EXPORT_ALL": "1",
        "REQUEST_METHOD": request.method,
        "PATH_INFO": path,
        "QUERY_STRING": query,
        "CONTENT_TYPE": request.headers.get("Content-Type", ""),
        "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
    }
    reply = subprocess.check_output(
        ["/usr/bin/git", "http-backend"], input=request.body, env=variables
    )
    head, _, body = reply.partition(b"\r\n\r\n")
    return 200, dict(line.split(": ", 1) for line in head.decode().splitlines()), body


@pytest.fixture(autouse=True)
def no_lookups(monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *a, **k: resolve("127.0.0.1", *a, **k))


@pytest.mark.parametrize("upstream", [False, True], ids=["direct", "upstream proxy"])
@pytest.mark.parametrize("program", CLIENTS)
async def test_a_real_client_logs_in_through_the_broker(tmp_path, program, upstream):
    project = Project(tmp_path)
    own = [Path(sys.executable).parent, Path(sys.base_prefix, "bin"), Path.cwd() / ".tools/bin"]
    search = ":".join([*map(str, own), os.environ["PATH"]])
    assert shutil.which(program, path=search), f"install {program}"

    def answer(request):
        if not has_token(request):
            return 401, {"WWW-Authenticate": 'Basic realm="own"'}, b""
        if request.path.startswith("/repo.git/"):
            return git_backend(request, tmp_path)
        page = served.get(request.path)
        if isinstance(page, dict):
            return 200, {"Content-Type": "application/json"}, json.dumps(page).encode()
        return 200 if page else 404, {"Content-Type": "text/html"}, page or b""

    async def review(tool, args, call):
        decision = judge(Call(tool, args), Settings(Mode.AUTO), Place(*["/nowhere"] * 5))
        return Ruling(decision.verdict is Verdict.ALLOW, decision.reason)

    # Node before 22.21 knows no proxy, so it can reach only a port that is open inside.
    host = "localhost" if program == "node" else "forge.test"
    with ExitStack() as stack:
        site = stack.enter_context(tls_site(tmp_path, host, answer))
        served, project.review = pages(site.url), review
        for name, text in {**FILES, "file": "text"}.items():
            put(project.path / name, text)
        put(project.home / ".m2/settings.xml", MAVEN.format(TOKEN, site.url))
        for command in ("init -q", "add file", "commit -qm one", "clone -q --bare . ../repo.git"):
            project.git(*command.split())
        project.environment |= {
            "PATH": search,
            "FORGE": TOKEN,
            "URL": site.url,
            "SSL_CERT_FILE": str(site.ca_file),
            "PIP_INDEX_URL": f"{site.url}/simple/",
            "UV_DEFAULT_INDEX": f"{site.url}/simple/",
            "npm_config_registry": f"{site.url}/npm/",
            "GOPROXY": f"{site.url}/go",
            "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")),
        }
        if upstream:
            proxy = stack.enter_context(connect_proxy(site.port))
            project.environment["HTTPS_PROXY"] = f"http://ann:dummy-password@127.0.0.1:{proxy.port}"
        async with project.open(
            credentials={"forge": {"hosts": [site.address], "env": "FORGE"}},
            sandbox={"pass_env": ["URL"], "read_roots": [str(Path.cwd() / ".tools")]},
        ) as loop:
            await loop.ok(CLIENTS[program])
    assert any(map(has_token, site.seen))
    assert {tool for tool, _, _ in project.asked} == {"http"}
    assert len(project.asked) == len(site.seen)
    assert not upstream or {target for target, _ in proxy.seen} == {site.address}
