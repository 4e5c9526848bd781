"""Why the sandbox did not start, and what to do about it."""

import shlex
from pathlib import Path

from fuse_sandbox.spec import SandboxUnavailable

APPARMOR_PROFILE = Path(__file__).with_name("fuse-bwrap.apparmor")
_SWITCHES = {
    "kernel/unprivileged_userns_clone": "kernel.unprivileged_userns_clone=1",
    "user/max_user_namespaces": "user.max_user_namespaces=15000",
}
_APPARMOR = "kernel/apparmor_restrict_unprivileged_userns"
_CONTAINER_FILES = (
    *(".dockerenv", "run/.containerenv", "run/host/container-manager"),
    *("run/secrets/kubernetes.io", "var/run/secrets/kubernetes.io"),
)
_REFUSALS = ("namespace", "uid map", "RTM_NEW", "Operation not permitted", "make / slave")
LANDLOCK_GIVES_UP = (
    "At level landlock, commands can read files such as .env in the workspace, and change .git. "
    "fuse puts back git's hooks and settings after each call. A command's server is open to this "
    "machine's other programs, and git gets none of your logins. `fuse doctor` lists the rest."
)
LANDLOCK_OFFER = (
    "Or set `sandbox.level: landlock` in ~/.fuse/config.yml, a weaker sandbox that needs no "
    f"namespaces. {LANDLOCK_GIVES_UP}"
)


def is_start_failure(stderr: str) -> bool:
    """Whether this comes from the sandbox itself, and not from the program in it."""
    return stderr.startswith(("bwrap: ", "landlock: "))


def unavailable(cause: str, fix: str) -> SandboxUnavailable:
    return SandboxUnavailable(
        f"The sandbox cannot start, so nothing was run: {cause}. {fix}\n"
        "To run tools with no sandbox, set `sandbox.enabled: false` in ~/.fuse/config.yml."
    )


def diagnose(complaint: str, root: Path = Path("/")) -> SandboxUnavailable:
    """`complaint` is what bubblewrap or the Landlock monitor printed."""
    if complaint.startswith("landlock: "):
        fix = "Level landlock cannot run inside itself, or under a filter that forbids `seccomp`."
        return unavailable(complaint.strip()[-400:], fix)
    complaint = complaint.strip()[-400:].rstrip(".") or "bubblewrap ended without a message"
    if not any(sign in complaint for sign in _REFUSALS):
        settings = "`sandbox.read_roots` and `permissions.auto.write_roots`"
        return unavailable(complaint, f"Check the paths in {settings}.")
    cause, fix = _refusal(root)
    return unavailable(f"{cause} ({complaint})", f"{fix}\n{LANDLOCK_OFFER}")


def _refusal(root: Path) -> tuple[str, str]:
    if _in_container(root):
        return "this container forbids user namespaces", _docker_fix(root)
    if _setting(root, _APPARMOR) == "1":
        return (
            "AppArmor forbids user namespaces",
            f"Allow them for bubblewrap: sudo install -m 644 {shlex.quote(str(APPARMOR_PROFILE))} "
            "/etc/apparmor.d/fuse-bwrap && sudo apparmor_parser -r /etc/apparmor.d/fuse-bwrap",
        )
    for name, setting in _SWITCHES.items():
        if _setting(root, name) == "0":
            return "user namespaces are turned off", f"Run: sudo sysctl -w {setting}"
    return (
        "the system refused a namespace",
        "Run fuse outside any other sandbox, on a kernel with unprivileged user namespaces.",
    )


def _in_container(root: Path) -> bool:
    if any((root / marker).exists() for marker in _CONTAINER_FILES):
        return True
    # containerd and BuildKit leave no file, but every runtime mounts the container's /etc/hosts.
    mount_points = (row.split(" ")[4:5] for row in _read(root / "proc/self/mountinfo").split("\n"))
    return ["/etc/hosts"] in mount_points or _read(root / "run/systemd/container") not in (
        "",
        "wsl",
    )


def _docker_fix(root: Path) -> str:
    """A container cannot load an AppArmor profile, so that is never its fix."""
    fix = (
        "Start it with --security-opt seccomp=unconfined --security-opt apparmor=unconfined "
        "--security-opt systempaths=unconfined (in a Compose file, from Compose 2.15 on)."
    )
    if _setting(root, _APPARMOR) == "1":
        fix += " The host restricts user namespaces too, which only its administrator can change."
    return fix


def _setting(root: Path, name: str) -> str:
    return _read(root / "proc/sys" / name)


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="replace").strip()
    except OSError:
        return ""
