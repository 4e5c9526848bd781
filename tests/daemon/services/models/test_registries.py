"""The package tools are scripts that print what the real ones do, so no registry is reached."""

import functools
import http.server
import threading

import pytest

from fuse_daemon.app.init.registries import host_of, registry_hosts

PIP = """case $1 in
config) echo "global.trusted-host='https://unrelated.example'";;
download) echo "  -i, --index-url <url>  Base URL (default http://me:tok-123@{index}/simple). Or";;
esac"""
NPM = """echo '{
  "proxy": "https://unrelated.example",
  "registry": "https://js.example/",
  "@us:registry": "https://tok-456@scoped.example:8443/x"
}'"""


@pytest.fixture
def index(tmp_path):
    page = tmp_path / "site/simple/pip/index.html"
    page.parent.mkdir(parents=True)
    page.write_text('<a href="/">Home</a><a href="https://files.example/p/pip-1.tar.gz#sha">1</a>')
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def test_mirrors_and_their_file_host_are_found_without_tokens(tmp_path, index):
    home, project = tmp_path / "home", tmp_path / "project"
    (home / ".cargo").mkdir(parents=True)
    (home / ".cargo/config.toml").write_text('[source.m]\nregistry = "sparse+https://rs.example/"')
    program(home / "bin/pip", PIP.format(index=index))
    program(home / "bin/npm", NPM)
    program(home / "bin/go", "echo 'https://go.example,direct'; echo sums.example+abc")
    program(project / "bin/npm", f"touch {tmp_path}/planted-ran")

    environment = {"HOME": str(home), "PATH": f"{project}/bin:{home}/bin"}
    assert registry_hosts(environment, project) == [
        index,
        "files.example",
        "go.example",
        "js.example",
        "rs.example",
        "scoped.example:8443",
        "sums.example",
    ]
    assert not (tmp_path / "planted-ran").exists()


def test_an_index_is_read_through_the_users_proxy_and_its_redirect_is_followed(tmp_path):
    asked = []

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append((self.path, "Authorization" in self.headers))
            self.send_response(302 if len(asked) == 1 else 200)
            self.send_header("Location", "http://moved.example/pip/")
            self.end_headers()
            self.wfile.write(b'<a href="pip-1.whl">1</a>')

    program(tmp_path / "bin/pip", PIP.format(index="index.example"))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        environment = {"HOME": str(tmp_path), "PATH": f"{tmp_path}/bin"}
        environment["HTTP_PROXY"] = f"127.0.0.1:{proxy.server_port}"
        assert registry_hosts(environment, tmp_path) == ["index.example", "moved.example"]
        proxy.shutdown()
    assert asked == [
        ("http://index.example/simple/pip/", True),
        ("http://moved.example/pip/", False),
    ]


def test_a_tool_gets_no_variable_that_leads_into_the_project(tmp_path):
    home, project = tmp_path / "home", tmp_path / "project"
    program(home / "bin/go", 'echo "https://${PYTHONPATH:+project.}$KEPT.example"')
    environment = {"HOME": str(home), "PATH": f"{home}/bin", "KEPT": "go"}
    environment["PYTHONPATH"] = f"/usr/lib:{project}/src"
    assert registry_hosts(environment, project) == ["go.example"]


def test_absent_and_broken_tools_are_passed_over(tmp_path):
    program(tmp_path / "bin/npm", "exit 3")
    environment = {"HOME": str(tmp_path), "PATH": f"{tmp_path}/bin"}
    assert registry_hosts(environment, tmp_path) == []


@pytest.mark.parametrize("url", ["https://*.example/", "https://${HOST}/", "https://a:port/", ""])
def test_only_a_plain_host_is_offered(url):
    assert host_of(url) == ""
