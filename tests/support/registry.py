"""One small package registry on loopback, in the formats of six ecosystems.

It has two packages, `first` and `second`. Each gives a program its own name.
"""

import hashlib
import http.server
import io
import json
import subprocess
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from pathlib import Path

NAMES = ("first", "second")
# Debian's copies of Maven's plugins.
_MAVEN_PLUGINS = Path("/usr/share/maven-repo")


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(files, compression="gz"):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=f"w:{compression}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content.encode()))
    return data.getvalue()


def wheel(name):
    info = f"{name}-1.0.dist-info"
    files = {
        f"{name}.py": f"print('{name}')\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
    return zipped(files | {f"{info}/RECORD": record})


def _python(name, url):
    file, data = f"{name}-1.0-py3-none-any.whl", wheel(name)
    link = f'<a href="/files/{file}#sha256={hashlib.sha256(data).hexdigest()}">{file}</a>'
    return {f"/simple/{name}/": f"<!DOCTYPE html>{link}", f"/files/{file}": data}


def _npm(name, url):
    manifest = {"name": name, "version": "1.0.0"}
    files = {
        "package/package.json": json.dumps(manifest),
        "package/index.js": f"console.log('{name}')",
    }
    data, path = tarred(files), f"/npm/{name}/-/{name}-1.0.0.tgz"
    release = manifest | {"dist": {"tarball": url + path, "shasum": hashlib.sha1(data).hexdigest()}}
    listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}}
    return {
        f"/npm/{name}": json.dumps(listing | {"time": {"1.0.0": "2020-01-01T00:00:00Z"}}),
        path: data,
    }


def _cargo(name, url):
    files = {
        "Cargo.toml": f'[package]\nname = "{name}"\nversion = "1.0.0"\n',
        "src/lib.rs": f'pub const NAME: &str = "{name}";',
    }
    data = tarred({f"{name}-1.0.0/{path}": text for path, text in files.items()})
    entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "yanked": False}
    return {
        "/cargo/config.json": json.dumps({"dl": f"{url}/crates"}),
        f"/cargo/{name[:2]}/{name[2:4]}/{name}": json.dumps(
            entry | {"cksum": hashlib.sha256(data).hexdigest()}
        ),
        f"/crates/{name}/1.0.0/download": data,
    }


def _go(name, url):
    module = f"example.test/{name}"
    files = {"go.mod": f"module {module}\n", "a.go": f'package {name}\nconst Name = "{name}"\n'}
    start = f"/go/{module}/@v"
    return {
        f"{start}/list": "v1.0.0\n",
        f"{start}/v1.0.0.info": '{"Version": "v1.0.0"}',
        f"{start}/v1.0.0.mod": files["go.mod"],
        f"{start}/v1.0.0.zip": zipped(
            {f"{module}@v1.0.0/{path}": text for path, text in files.items()}
        ),
    }


def _conda():
    pages, records = {}, {}
    for name in NAMES:
        index = {"name": name, "version": "1.0", "build": "0", "build_number": 0, "depends": []}
        index |= {"subdir": "noarch", "noarch": "generic"}
        files = {"info/index.json": json.dumps(index), "info/files": f"share/{name}\n"}
        data, file = tarred(files | {f"share/{name}": f"{name}\n"}, "bz2"), f"{name}-1.0-0.tar.bz2"
        pages[f"/conda/noarch/{file}"] = data
        records[file] = index | {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    listing = {"info": {"subdir": "noarch"}, "packages": records}
    return pages | {"/conda/noarch/repodata.json": json.dumps(listing)}


def maven_pages(folder):
    """They need javac, so only the test of Maven asks for them."""
    pages = {}
    for name in NAMES:
        source = folder / f"{name.title()}.java"
        source.write_text(
            f'public class {name.title()} {{ public static String NAME = "{name}"; }}'
        )
        subprocess.run(["javac", source], check=True)
        built, start = source.with_suffix(".class"), f"/maven/test/{name}/1.0/{name}-1.0"
        pages[f"{start}.jar"] = zipped({built.name: built.read_bytes()})
        pages[f"{start}.pom"] = (
            "<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId>"
            f"<artifactId>{name}</artifactId><version>1.0</version></project>"
        )
    return pages


@contextmanager
def package_registry(host):
    """`server.seen` lists each request's target and headers."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((self.path, self.headers))
            body = server.pages.get(self.path)
            plugin = _MAVEN_PLUGINS / self.path.removeprefix("/maven/")
            if "/plexus-utils/1.1/" in self.path:
                # Maven 3.8 adds this old version to every plugin.
                plugin = Path(str(plugin).replace("1.1", "2.x"))
            if self.path.startswith("/maven/") and plugin.is_file():
                body = plugin.read_bytes()
            body = body.encode() if isinstance(body, str) else body
            self.send_response(404 if body is None else 200)
            self.send_header(
                "Content-Type", "text/html" if self.path[-1] == "/" else "application/json"
            )
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            if body and self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_POST = do_CONNECT = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer((host, 0), Handler) as server:
        server.address = f"{host}:{server.server_address[1]}"
        server.url, server.seen, server.pages = f"http://{server.address}", [], _conda()
        for name in NAMES:
            for pages in (_python, _npm, _cargo, _go):
                server.pages |= pages(name, server.url)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
