"""Runs the daemon with a resolver that logs each name, and finds none but loopback.

Its argument is the log's path. So no name in a test reaches the machine's own resolver.
"""

import socket
import sys

from fuse_daemon.__main__ import main
from fuse_proto.hosts import is_loopback

resolve = socket.getaddrinfo


def getaddrinfo(host, *args, **options):
    name = host.decode() if isinstance(host, bytes) else host
    if is_loopback(name):
        return resolve(host, *args, **options)
    with open(sys.argv[1], "a") as log:
        print(name, file=log)
    raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")


if __name__ == "__main__":
    socket.getaddrinfo = getaddrinfo
    sys.exit(main(["daemon", "run"]))
