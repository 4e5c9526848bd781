"""Runs a git command that changes something, and keeps the mirror in step around it.

The work tree is shared with the user at once, and the mirror only at a sync. Without one, a commit
on one side would record what a checkout on the other side has just done to the files.
A push or fetch goes to the daemon, which runs it elsewhere, with the user's credentials.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import sys

HERE = os.path.dirname(__file__)
GIT = f"{HERE}/real/git"
# They change no file in the work tree.
_RECORDING = ("add", "commit")
_TRANSFERS = ("push", "fetch", "pull", "ls-remote")
_CHECKING_OUT = (
    *("switch", "checkout", "reset", "stash", "merge", "pull", "rebase", "cherry-pick", "revert"),
    *("am", "bisect"),
)


def ask(*words: str) -> list[str]:
    """The daemon's answer. Empty if it has none."""
    connection, answer = _socket.socket(_socket.AF_UNIX), b""
    try:
        connection.connect(f"{HERE}/socket")
        request = os.fsencode("\0".join(words))
        connection.sendall(len(request).to_bytes(4) + request)
        while chunk := connection.recv(1 << 16):
            answer += chunk
    except OSError:
        return []
    finally:
        connection.close()
    return os.fsdecode(answer).split("\0") if answer else []


def directory(before: list[str]) -> str:
    """Where git will look for its repository."""
    steps = [word for option, word in zip(before, before[1:], strict=False) if option == "-C"]  # noqa: RUF007
    try:
        return os.path.realpath(os.path.join(".", *steps))
    except OSError:
        return "/"


def main(before: list[str], verb: str, after: list[str]) -> int:
    # A hook's git runs in the middle of another, which is no time for a sync.
    outermost = "FUSE_GIT" not in os.environ
    os.environ["FUSE_GIT"] = "nested"
    # Python ignores these, and git would inherit that.
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    hint = ""
    if outermost and verb in _TRANSFERS and "GIT_DIR" not in os.environ:
        match ask("transfer", directory([]), *before, verb, *after):
            case ["done", status, output, errors, *merge]:
                for stream, text in ((sys.stderr, errors), (sys.stdout, output)):
                    stream.buffer.write(os.fsencode(text))
                    stream.flush()
                if not merge:
                    return int(status)
                after = merge
            case ["yours", hint]:
                pass
    argv = [GIT, *before, verb, *after]
    if outermost and verb in _CHECKING_OUT:
        if refusal := ask("checkout", directory(before)):
            sys.stderr.write(
                f"fuse: git {verb} was refused, and nothing has changed. {refusal[0]}\n"
            )
            return 128
    elif outermost:
        ask("sync")
    # Git handles Ctrl+C, and what it leaves must still be synced.
    _signal.signal(_signal.SIGINT, lambda *_: None)
    code = None
    if verb not in _RECORDING and os.path.exists(f"{HERE}/partly-read-only.json"):
        sys.path.append(HERE)
        code = __import__("whole").run(before, verb, after)
    if code is None:
        code = os.waitstatus_to_exitcode(os.waitpid(os.posix_spawn(GIT, argv, os.environ), 0)[1])
    if outermost:
        ask("sync")
    if code and hint:
        sys.stderr.write(f"{hint}\n")
    return int(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    position, words = int(sys.argv[1]), sys.argv[2:]
    sys.exit(main(words[:position], words[position], words[position + 1 :]))
