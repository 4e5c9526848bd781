"""The processes that the worker started, and their offspring."""

import os
import sys

# RLIMIT_LOCKS, which Linux does not enforce.
TAG_LIMIT = 10
_SIGKILL = 9
_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36


def harden(max_processes: int) -> None:
    if sys.platform != "linux":
        return
    import ctypes
    import resource

    confined = os.getpid() == 1
    if confined:
        # When memory runs out, the kernel should take a command before the user's programs.
        with open("/proc/self/oom_score_adj", "w") as score:
            score.write("800")
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # Before Linux 5.14 this would count the user's processes outside too.
        if tuple(map(int, os.uname().release.split("-")[0].split(".")[:2])) >= (5, 14):
            hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
            limit = max_processes if hard < 0 else min(hard, max_processes)
            resource.setrlimit(resource.RLIMIT_NPROC, (limit, limit))
    # Not dumpable: no command can open the worker's memory or descriptors, and so forge a reply.
    option = (_PR_SET_DUMPABLE, 0) if confined else (_PR_SET_CHILD_SUBREAPER, 1)
    if ctypes.CDLL(None).prctl(*option, 0, 0, 0):
        sys.exit("the worker could not protect itself")


def open_to_monitor() -> None:
    """At the Landlock level, the monitor must see a process's files to set a mode for it."""
    if sys.platform == "linux" and os.getppid() != 1:
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)


def tag_next_command(tag: int) -> None:
    """Unlike a variable or a session, a limit is inherited through `env -i` and `setsid`."""
    import resource

    hard = resource.getrlimit(TAG_LIMIT)[1]
    if hard == resource.RLIM_INFINITY or tag <= hard:
        resource.setrlimit(TAG_LIMIT, (tag or hard, hard))


def identifiers() -> list[int]:
    names = os.listdir("/proc") if sys.platform == "linux" else []
    return [int(name) for name in names if name.isdigit()]


def living() -> list[tuple[int, int, int]]:
    """Each process with its parent and session."""
    found = []
    for pid in identifiers():
        fields = _read(pid, "stat").rpartition(b") ")[2].split()
        if fields and fields[0] != b"Z":
            found.append((pid, int(fields[1]), int(fields[3])))
    return found


def children() -> list[int]:
    me = os.getpid()
    return [pid for pid, parent, _ in living() if parent == me]


def command_line(pid: int) -> bytes:
    return _read(pid, "cmdline").replace(b"\0", b" ").replace(b"\n", b" ").strip()[:200]


def kill(pid: int, signal: int = _SIGKILL) -> bool:
    try:
        os.kill(pid, signal)
    except OSError:
        return False
    return True


def kill_command(leader: int) -> None:
    """Its whole session and all its descendants: `timeout` and `setsid` leave the group."""
    table = living()
    doomed = {pid for pid, _, session in table if session == leader}
    while more := {pid for pid, parent, _ in table if parent in doomed} - doomed:
        doomed |= more
    for pid in (-leader, *doomed):
        kill(pid)


def kill_offspring() -> None:
    """Kills all descendants. Without a PID namespace, that takes a round per generation."""
    while killed := [pid for pid in children() if kill(pid)]:
        for pid in killed:
            os.waitpid(pid, 0)


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read(4096)
    except OSError:
        return b""
