"""`fuse daemon start`, `stop`, `status` and `logs`."""

import json

from fuse_client.daemon.connection import dial, dial_or_start
from fuse_client.daemon.launcher import log_tail
from fuse_client.daemon.wire import Json
from fuse_client.errors import ClientError, UsageError
from fuse_client.options import Options
from fuse_proto import __version__
from fuse_proto.local import fuse_home
from fuse_proto.text import printable

_LOG_LINES = 200


def run(options: Options) -> int:
    match options.words:
        case ["start"]:
            daemon = dial_or_start()
            if daemon.status["version"] != __version__ and daemon.stop_daemon(if_idle=True):
                daemon = dial_or_start()
            _print_status(daemon.status, options)
        case ["status"]:
            if not (running := dial()):
                raise ClientError("the daemon is not running. Any task starts it.")
            _print_status(running.status, options)
        case ["stop"]:
            if running := dial():
                running.stop_daemon(if_idle=False)
            print("The daemon has stopped." if running else "The daemon is not running.")
        case ["logs"]:
            _print_log()
        case _:
            raise UsageError("usage: fuse daemon run|start|stop|status|logs|install|uninstall")
    return 0


def _print_status(status: Json, options: Options) -> None:
    if options.json:
        print(json.dumps(status))
        return
    print(f"The daemon is running: pid {status['pid']}, version {status['version']}.")
    print(f"socket: {printable(status['socket'])}")
    print(f"loops:  {status['loops']} open, {status['running']} at work")


def _print_log() -> None:
    try:
        print(printable(log_tail(fuse_home(), _LOG_LINES)))
    except FileNotFoundError:
        print("The daemon has logged nothing yet.")
