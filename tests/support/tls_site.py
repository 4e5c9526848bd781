"""An HTTPS server and a CONNECT proxy on loopback, for the credential broker's tests."""

import http.server
import io
import json
import select
import socket
import ssl
import tarfile
import threading
import zipfile
from contextlib import contextmanager, suppress
from types import SimpleNamespace

from fuse_sandbox.egress.authority import Authority


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self._serve
        raise AttributeError(name)

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Transfer-Encoding"):
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        request = SimpleNamespace(
            method=self.command,
            path=self.path,
            headers=self.headers,
            body=body,
            client=self.client_address,
        )
        self.server.seen.append(request)
        status, headers, content = self.server.answer(request)
        self.send_response(status)
        whole = isinstance(content, bytes)
        sized = whole or "Content-Length" in headers
        framing = {"Content-Length": len(content)} if whole else {}
        for name, value in (
            headers | (framing if sized else {"Transfer-Encoding": "chunked"})
        ).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            for piece in [content] if whole else content:
                self.wfile.write(piece if sized else b"%x\r\n%b\r\n" % (len(piece), piece))
            self.wfile.write(b"" if sized else b"0\r\n\r\n")
        self.close_connection |= self.server.hangs_up

    def log_message(self, *_):
        pass


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """A client that hangs up is part of many tests."""


@contextmanager
def _serving(server):
    server.seen, server.port = [], server.server_address[1]
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def tls_site(folder, host="localhost", answer=lambda request: (200, {}, b"ok")):
    """`answer` returns a status, headers, and bytes or pieces. `ca_file` vouches for the server."""
    server, authority = _Server(("127.0.0.1", 0), _Handler), Authority()
    server.socket = authority.server_context(host).wrap_socket(
        server.socket, server_side=True, do_handshake_on_connect=False
    )
    server.answer, server.hangs_up = answer, False
    server.address = f"{host}:{server.server_address[1]}"
    server.url = f"https://{server.address}"
    server.ca_file = folder / f"ca-{server.server_address[1]}.pem"
    server.ca_file.write_bytes(authority.certificate)
    return _serving(server)


def connect_proxy(port):
    """Leads every tunnel to this port of loopback, whatever host is asked for.

    `port` may be a function of that host and its port.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.server.seen.append((self.path, self.headers))
            chosen = port(self.path) if callable(port) else port
            with (
                socket.create_connection(("127.0.0.1", chosen)) as onward,
                suppress(OSError, ssl.SSLError),
            ):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {self.connection: onward, onward: self.connection}
                while data := (source := select.select([*other], [], [])[0][0]).recv(1 << 16):
                    other[source].sendall(data)

        def log_message(self, *_):
            pass

    return _serving(_Server(("127.0.0.1", 0), Handler))


def archive(files, zipped):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") if zipped else tarfile.open(None, "w:gz", buffer) as packed:
        for name, text in files.items():
            if zipped:
                packed.writestr(name, text)
            else:
                (member := tarfile.TarInfo(name)).size = len(text)
                packed.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def npm_tarball(package):
    return archive({"package/package.json": json.dumps(package)}, False)
