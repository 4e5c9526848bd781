"""What the credential broker adds to a request, a download and an install."""

import json
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from bench.report import figure
from tests.support.harness import Fuse, payloads, wait_for
from tests.support.scripted_model import ScriptedModel, call, say
from tests.support.tls_site import npm_tarball, tls_site
from tests.support.workspace import web_server

MEGABYTES, PACKAGES, REQUESTS, RUNS = 200, 200, 150, 2
MEGABYTE = bytes(range(256)) * 4096
KEPT = """import http.client, os, statistics, sys, time
from urllib.parse import urlsplit
proxy, times = urlsplit(os.environ["HTTPS_PROXY"]), {}
for address in sys.argv[2:]:
    connection = http.client.HTTPSConnection(proxy.hostname, proxy.port)
    connection.set_tunnel(address)
    times[connection] = []
for _ in range(int(sys.argv[1])):
    for connection, samples in times.items():
        login = {"Authorization": os.environ["FORGE"]} if connection is [*times][-1] else {}
        started = time.perf_counter()
        connection.request("GET", "/small", headers=login)
        assert connection.getresponse().read() == b"ok"
        samples.append(time.perf_counter() - started)
print(*map(statistics.median, times.values()))
"""


def answer(request):
    name = request.path.strip("/").removesuffix(".tgz")
    package = {"name": name, "version": "1.0.0"}
    if name == "small":
        return 200, {}, b"ok"
    if name == "large":
        return 200, {"Content-Length": MEGABYTES << 20}, [MEGABYTE] * MEGABYTES
    if request.path.endswith(".tgz"):
        return 200, {}, npm_tarball(package)
    dist = {"tarball": f"https://{request.headers['Host']}/{name}.tgz"}
    versions = {"1.0.0": package | {"dist": dist}}
    listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    return 200, {"Content-Type": "application/json"}, json.dumps(listing).encode()


def install_command(site) -> str:
    return (
        "cd $(mktemp -d) && cp $OLDPWD/package.json . && TIMEFORMAT=%R && time NO_PROXY= no_proxy= "
        f"npm install --silent --no-audit --no-update-notifier --cache cache --registry {site.url} "
        f"&& test -d node_modules/p{PACKAGES - 1}"
    )


def measure(fuse: Fuse, model: ScriptedModel, tunnel, read_only, forge, plain) -> None:
    def numbers(command: str) -> list[float]:
        model.script(call("bash", command=command))
        (result,) = payloads(fuse.events("go"), "tool.result")
        if result["is_error"]:
            raise SystemExit(result["result"])
        return [float(word) for word in result["result"].split()]

    (fuse.workspace / "kept.py").write_text(KEPT)
    base, *brokered = numbers(
        f"python3 kept.py {REQUESTS} {tunnel.address} {read_only.address} {forge.address}"
    )
    for name, seconds in zip(("to a read-only host", "with a token"), brokered, strict=True):
        detail = f"{seconds * 1e3:.2f} ms, {base * 1e3:.2f} ms"
        added = (seconds - base) * 1e3
        figure(f"added to a request {name}", added, "ms", at_most=5, detail=detail)

    def downloads(*ways: str, runs: int = RUNS) -> list[float]:
        curl = "curl -fsS --noproxy '' -o /dev/null -w '%{time_total} '"
        times = numbers("; ".join(f"{curl} {way}/large" for way in ways * runs))
        return [min(times[first :: len(ways)]) for first in range(len(ways))]

    daemon = fuse.daemon()
    Path(f"/proc/{daemon.pid}/clear_refs").write_text("5")  # Resets the peak.
    before = daemon.memory_info().rss
    base, *brokered = downloads(tunnel.url, read_only.url, forge.url)
    for name, seconds, goal in zip(
        ("read-only", "credential's"), brokered, (0.5, None), strict=True
    ):
        detail = f"{MEGABYTES / seconds:.0f} MB/s, {MEGABYTES / base:.0f} MB/s"
        figure(
            f"download speed, {name} host / tunnel", base / seconds, at_least=goal, detail=detail
        )
    peak = Path(f"/proc/{daemon.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    figure(
        "the daemon's peak growth meanwhile", (int(peak) * 1024 - before) / 1e6, "MB", at_most=20
    )
    url = f"http://localhost:{plain.port}"
    base, parsed = downloads(f"-p {url}", url, runs=1)
    figure("download speed, plain HTTP / tunnel", base / parsed)

    wanted = {f"p{number}": "1" for number in range(PACKAGES)}
    (fuse.workspace / "package.json").write_text(json.dumps({"dependencies": wanted}))
    runs = [
        [numbers(install_command(site))[0] for site in (tunnel, read_only)] for _ in range(RUNS)
    ]
    base, seconds = map(min, zip(*runs, strict=True))
    name = f"installing {PACKAGES} npm packages, read-only host / tunnel"
    figure(name, seconds / base, at_most=1.3, detail=f"{seconds:.2f} s, {base:.2f} s")

    def tasks_during_install(site) -> list[float]:
        model.script(call("bash", command=install_command(site)))
        start, times = len(site.seen), []
        install = fuse.spawn("install")
        wait_for(lambda: len(site.seen) > start)
        while len(site.seen) < start + 2 * PACKAGES and install.poll() is None:
            started = time.perf_counter()
            fuse.run("a question")
            times.append(time.perf_counter() - started)
        install.wait()
        return times

    plainly, judged = (tasks_during_install(site) for site in (tunnel, read_only))
    ratio = statistics.median(judged) / statistics.median(plainly)
    detail = f"the slowest took {max(judged) * 1e3:.0f} ms, {max(plainly) * 1e3:.0f} ms"
    figure("another loop's task beside that install, likewise", ratio, at_most=2, detail=detail)


def main() -> None:
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = stack.enter_context(ScriptedModel())
        fuse = stack.enter_context(closing(Fuse(root, model.url)))
        tunnel, read_only, forge = sites = [
            stack.enter_context(tls_site(root, answer=answer)) for _ in range(3)
        ]
        plain = stack.enter_context(web_server({"/large": MEGABYTE * MEGABYTES}))
        (root / "ca.pem").write_bytes(b"".join(site.ca_file.read_bytes() for site in sites))
        trusted = dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), str(root / "ca.pem"))
        fuse.env |= {"FORGE": "dummy-token-4f9a1c07e2", **trusted}
        allowed = [tunnel.address, f"localhost:{plain.port}"]
        fuse.configure(
            permissions={"mode": "off"},
            credentials={"forge": {"hosts": [forge.address], "env": "FORGE"}},
            sandbox={"network": {"allow": allowed, "read_only": [read_only.address]}},
        )
        model.respond(lambda request: say("done"))
        measure(fuse, model, tunnel, read_only, forge, plain)


if __name__ == "__main__":
    main()
