"""The first process of a sandbox at the Landlock level. It stays outside the restrictions.

It starts the confined process, answers the calls that seccomp holds, and ends every process of the
sandbox when that one ends or the daemon's channel closes.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import errno
import marshal
import os
import resource
import select
import sys

from fuse_sandbox.worker.held_call import HeldCall, is_descendant, refusal
from fuse_sandbox.worker.held_files import FILE_CALLS, change_metadata
from fuse_sandbox.worker.held_sockets import HeldSockets
from fuse_sandbox.worker.processes import children, identifiers, kill
from fuse_sandbox.worker.restrict import (
    checked,
    drop_privileges,
    install_filter,
    libc,
    restrict_access,
)
from fuse_sandbox.worker.terminals import answer as answer_terminal
from fuse_sandbox.worker.terminals import monitor as monitor_link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36
# The calls that act on another process, with the position of its number.
PROCESS_CALLS = {
    **dict.fromkeys(("prlimit64", "sched_setaffinity", "sched_setscheduler", "sched_setparam"), 0),
    **dict.fromkeys(("sched_setattr", "migrate_pages", "move_pages"), 0),
    **dict.fromkeys(("setpriority", "ioprio_set"), 1),
}
SIGNAL_CALLS = dict.fromkeys(("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo"), 0)
_TARGETS = {**PROCESS_CALLS, **SIGNAL_CALLS, "fcntl": 2}


def main(argv: list[str]) -> None:
    with open(int(argv[0]), "rb") as file:
        settings = marshal.loads(file.read())
    channel = _socket.socket(fileno=settings["channel"])
    code = 1
    try:
        drop_privileges()
        checked(libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
        ours, theirs = _socket.socketpair()
        if not (child := os.fork()):
            channel.close()
            ours.close()
            _become_confined(settings, theirs)
        theirs.close()
        # A reader must see the end of a stream when the confined process closes it.
        for descriptor in (0, 1, *settings["stdio"]):
            os.dup2(2, descriptor)
        if passed := ours.recvmsg(1, _socket.CMSG_SPACE(4))[1]:
            listener = int.from_bytes(passed[0][2], sys.byteorder)
            code = _serve(settings, child, listener, channel, ours)
        else:
            os.waitpid(child, 0)
    except OSError as error:
        print(f"landlock: {error}", file=sys.stderr, flush=True)
    finally:
        _end_descendants()
        remove_tree(settings["private"])
    os._exit(code)


def _become_confined(settings: "dict[str, Any]", monitor: _socket.socket) -> None:
    argv, step = settings["argv"], "setup"
    try:
        os.setsid()
        os.chdir(settings["directory"])
        if settings["module"]:
            _limit_resources(settings["max_processes"])
        restrict_access(
            settings["abi"], settings["readable"], settings["writable"], settings["listable"]
        )
        install_filter(settings["seccomp"], settings["filters"][0])
        listener = install_filter(settings["seccomp"], settings["filters"][1], listen=True)
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder))
        monitor.sendmsg([b"+"], [rights])
        os.close(listener)
        if settings["module"]:
            monitor_link.append(monitor)
            # No command can then open the worker's memory or descriptors.
            checked(libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0))
            sys.modules[settings["module"]].main(argv)
            os._exit(0)
        # Python ignores these, and a program would inherit that.
        for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
            _signal.signal(number, _signal.SIG_DFL)
        step = f"execvp {argv[0]}"
        os.execvpe(argv[0], argv, settings["variables"])
    except BaseException as error:
        print(f"landlock: {step}: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(1)


def _limit_resources(max_processes: int) -> None:
    with open("/proc/self/oom_score_adj", "w") as score:
        score.write("800")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The limit counts the user's tasks outside too, so it starts above the machine's present ones.
    with open("/proc/loadavg") as load:
        limit = max_processes + int(load.read().split()[3].partition("/")[2])
    hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    limit = limit if hard < 0 else min(hard, limit)
    resource.setrlimit(resource.RLIMIT_NPROC, (limit, limit))


def _serve(
    settings: "dict[str, Any]",
    child: int,
    listener: int,
    channel: _socket.socket,
    worker: _socket.socket,
) -> int:
    """Returns the child's exit code."""
    changeable = settings["changeable"]
    sockets = HeldSockets(channel, settings["ports"], changeable)

    def answer(call: HeldCall) -> None:
        name = settings["calls"][call.number]
        if name == "connect":
            _thread.start_new_thread(_attempt, (sockets.connect, call))
        elif name == "socket":
            sockets.create(call)
        elif name == "bind":
            sockets.bind(call)
        elif name in FILE_CALLS:
            change_metadata(name, call, changeable)
        else:
            _require_own(call.integer(_TARGETS[name]))
            call.proceed()

    ended, poll = os.pidfd_open(child), select.poll()
    for descriptor in (ended, listener, channel.fileno(), worker.fileno()):
        poll.register(descriptor, select.POLLIN)
    while True:
        ready = dict(poll.poll())
        if ended in ready:
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            return code if code >= 0 else 128 - code
        if channel.fileno() in ready:
            if not (port := _next_port(channel)):
                return 128 + 9
            sockets.ports.add(port)
        elif worker.fileno() in ready:
            if not answer_terminal(worker):
                poll.unregister(worker)
        elif ready[listener] & select.POLLIN:
            try:
                call = HeldCall(listener)
            except OSError:
                continue
            _attempt(answer, call)


def _next_port(channel: _socket.socket) -> int:
    """One that the user has opened, or 0 if the daemon has hung up."""
    try:
        return int.from_bytes(channel.recv(2))
    except ConnectionError:
        return 0


def _attempt(answer: "Callable[[HeldCall], None]", call: HeldCall) -> None:
    try:
        answer(call)
    except (OSError, RuntimeError, ValueError) as error:
        try:  # noqa: SIM105
            call.finish(getattr(error, "errno", 0) or errno.EAGAIN)
        except OSError:
            pass  # The caller has ended.


def _require_own(target: int) -> None:
    """A process of the sandbox, or with a minus a group. No group has members on both sides."""
    if target == -1:
        raise refusal(errno.EPERM)
    members = [target] if target > 0 else [pid for pid in identifiers() if _group(pid) == -target]
    if target and not any(map(is_descendant, members)):
        exists = any(os.path.exists(f"/proc/{pid}") for pid in members)
        raise refusal(errno.EPERM if exists else errno.ESRCH)


def _group(pid: int) -> int:
    try:
        return os.getpgid(pid)
    except OSError:
        return 0


def _end_descendants() -> None:
    """An orphan comes to the monitor, so none is left once it has no child."""
    try:
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for pid in [pid for pid in children() if kill(pid)]:
                    os.waitpid(pid, 0)
    except ChildProcessError:
        return


def remove_tree(folder: str) -> None:
    """Also what a command made read-only. No process of the sandbox may live."""
    try:
        os.chmod(folder, 0o700)
        for entry in list(os.scandir(folder)):
            (remove_tree if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
        os.rmdir(folder)
    except (OSError, RecursionError):
        return
