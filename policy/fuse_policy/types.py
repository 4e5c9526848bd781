"""The gate's inputs (a call, settings, a place) and its output (a decision)."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fuse_proto.tools import TOOLS


class Mode(StrEnum):
    OFF = "off"
    PROMPT_ALL = "prompt-all"
    SMART = "smart"
    AUTO = "auto"
    # Mode auto with `trust_sandbox`, whatever the config says.
    AUTONOMOUS = "autonomous"
    PLAN = "plan"


class Verdict(StrEnum):
    ALLOW = "allow"
    ASK = "ask"
    DENY = "deny"


class Layer(StrEnum):
    """The stage of the gate that decided. The values are stored in the audit log."""

    MEDIATION = "mediation"
    DISABLED = "disabled"
    MODE_OFF = "mode_off"
    CACHE = "cache"
    PARSE = "parse"
    RULES = "rules"
    SAFELIST = "safelist"
    HEURISTIC = "heuristic"
    CLASSIFIER = "classifier"
    FETCH_FLOOR = "fetch_floor"
    EDIT_SCOPE = "edit_scope"
    VALVE = "valve"
    HUMAN = "human"
    SMART_CONFIG = "smart_config"
    SANDBOX = "sandbox"
    UNATTENDED = "unattended"
    CHECKPOINT = "checkpoint"
    HOOK = "hook"
    FLOW_GUARD = "flow_guard"
    PLAN = "plan"


class Concern(StrEnum):
    """A reason for asking that an unattended loop may not approve by itself."""

    RULE = "rule"  # The user's own ask rule, or mode prompt-all.
    SECRET = "secret"
    PUSH = "push"
    NEW_HOST = "new_host"
    UNSANDBOXED = "unsandboxed"
    FLOW = "flow"  # It can carry data out, after outside text.


BUILT_IN = "built-in"
BUILT_IN_TOOLS = tuple(TOOLS)
# Not a model's tool: a sandboxed command's connection, with the arguments `host` and `port`.
NETWORK = "network"


class Pattern(Struct, frozen=True):
    text: str
    source: str = BUILT_IN


class Settings(Struct, frozen=True):
    mode: Mode = Mode.SMART
    disabled: tuple[Pattern, ...] = ()
    auto_approve: tuple[Pattern, ...] = ()
    always_prompt: tuple[Pattern, ...] = ()
    deny: tuple[Pattern, ...] = ()
    ask: tuple[Pattern, ...] = ()
    fetch_deny: tuple[Pattern, ...] = ()
    fetch_ask: tuple[Pattern, ...] = ()
    network_allow: tuple[Pattern, ...] = ()
    # The credentials' and the read-only hosts, whose requests are judged one by one.
    brokered_hosts: tuple[Pattern, ...] = ()
    # The variables that hold a placeholder in the sandbox, and so no secret.
    placeholders: tuple[str, ...] = ()
    # Those of `sandbox.pass_env`, which may hold one.
    passed_variables: tuple[str, ...] = ()
    harmless_tools: tuple[Pattern, ...] = ()
    private_hosts: tuple[str, ...] = ()
    write_roots: tuple[str, ...] = ()
    hide: tuple[str, ...] = (".env", ".env.*")
    allow_push: bool = False
    trust_sandbox: bool = False

    def resolved(self) -> "Settings":
        """Modes autonomous and plan build on mode auto, which is all that the rules know."""
        if self.mode in (Mode.AUTONOMOUS, Mode.PLAN):
            return replace(self, mode=Mode.AUTO, trust_sandbox=True)
        return self

    @property
    def denying(self) -> tuple[Pattern, ...]:
        return self.deny if self.mode is Mode.AUTO else ()

    @property
    def asking(self) -> tuple[Pattern, ...]:
        return (*self.ask, *self.always_prompt) if self.mode is Mode.AUTO else self.always_prompt

    @property
    def restricting(self) -> tuple[Pattern, ...]:
        return (*self.asking, *self.denying, *self.disabled)


class Place(Struct, frozen=True):
    """The directories and PATH that a call would run with. Paths are real and absolute."""

    workspace: str
    home: str
    fuse_home: str
    scratch: str
    search_path: str
    sandboxed: bool = True
    # At level landlock the sandbox hides no file in the workspace, and /tmp is the host's.
    sandbox_level: str = "full"


class Call(Struct, frozen=True):
    tool: str
    args: Mapping[str, Any]


class Segment(Struct, frozen=True):
    """One simple command of a bash call, or the whole of any other call."""

    text: str
    verdict: Verdict
    layer: Layer
    reason: str
    rule: str = ""
    source: str = BUILT_IN
    # Character offsets in the command, for marking it in an approval.
    span: tuple[int, int] | None = None
    # What "allow for this session" remembers. Empty if it cannot be offered.
    grant: str = ""
    # The narrow `auto_approve` pattern that "always" would save. Empty if it cannot be offered.
    always: str = ""


class GateDecision(Struct, frozen=True):
    """The strictest segment's verdict, with its layer, reason, rule and source."""

    verdict: Verdict
    layer: Layer
    reason: str
    rule: str = ""
    source: str = BUILT_IN
    segments: tuple[Segment, ...] = ()
    # An ask in mode auto that the classifier may decide: every asking segment is gray.
    gray: bool = False
    concerns: frozenset[Concern] = frozenset()
