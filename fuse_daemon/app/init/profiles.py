"""The profiles of `fuse init`: how much the agent may do without asking."""

from fuse_daemon.app.init.choices import Settings
from fuse_daemon.app.init.dialog import confirm, tell
from fuse_daemon.core.config.schema import Config

AUTONOMOUS, CAREFUL = "autonomous", "careful"
PROFILES = (AUTONOMOUS, CAREFUL)
_TRUST = ("permissions", "auto", "trust_sandbox")
_FLOW_GUARD = ("permissions", "flow_guard")
_PROPOSAL = (
    "The autonomous profile allows edits, builds, tests, commits and package downloads, sandboxed.",
    "It still asks to push, read a secret, discard git history, reach a new host or write outside.",
    "Once it has read outside text, such as a web page, whatever can send data out asks too.",
)
_CAREFUL = "The careful profile lets fuse read freely, and asks before each change."


def choose_profile(config: Config) -> str | None:
    """None keeps a mode that the user set before. Enter never loosens such a mode."""
    permissions = config.permissions
    own_mode = "mode" in permissions.model_fields_set and not permissions.auto.trust_sandbox
    for line in _PROPOSAL:
        tell(line)
    otherwise = f"mode {permissions.mode} stays" if own_mode else "fuse asks before each change"
    if confirm(f"Use it? If not, {otherwise}.", default=not own_mode):
        return AUTONOMOUS
    return None if own_mode else CAREFUL


def settings_for(profile: str, config: Config) -> Settings:
    if profile == AUTONOMOUS:
        return {("permissions", "mode"): "auto", _TRUST: True, _FLOW_GUARD: True}
    # Or switching to mode auto in the shell would bring the autonomous profile back.
    untrust: Settings = {_TRUST: False} if config.permissions.auto.trust_sandbox else {}
    return {("permissions", "mode"): "smart"} | untrust


def describe(profile: str, config: Config, *, proposed: bool) -> list[str]:
    """What to tell the user once the profile is saved."""
    if profile == CAREFUL:
        return [_CAREFUL]
    lines = [] if proposed else list(_PROPOSAL)
    if not config.sandbox.enabled:
        lines.append("`sandbox.enabled` is false, so most commands still ask. Turn the sandbox on.")
    return lines
