"""Judges past calls again under another config."""

from collections.abc import Mapping
from functools import lru_cache, partial
from pathlib import Path

from fuse_daemon.core.config.load import load_config
from fuse_daemon.core.config.sections.loop_server import AuthEntry
from fuse_daemon.core.events import Json
from fuse_daemon.core.principal import LOCAL_USER
from fuse_daemon.core.secrets import REDACTED
from fuse_policy.judge import judge
from fuse_policy.types import Call, GateDecision, Layer, Place, Settings, Verdict

# These layers speak only where the policy asks.
_AFTER_AN_ASK = {Layer.CLASSIFIER, Layer.CACHE, Layer.VALVE, Layer.HUMAN, Layer.UNATTENDED}
# These judge by more than the config and the call.
_NOT_REPLAYED = {Layer.MEDIATION, Layer.HOOK, Layer.CHECKPOINT, Layer.FLOW_GUARD}


def policy_verdict(record: Json) -> Verdict | None:
    """What the config said. None for an answer to an ask, and for what no permission decides."""
    if record["answers"] is not None or record["layer"] in _NOT_REPLAYED:
        return None
    # A request that carries a secret is refused under any config.
    if record["layer"] == Layer.FETCH_FLOOR and REDACTED in str(record["args"]):
        return None
    return Verdict.ASK if record["layer"] in _AFTER_AN_ASK else Verdict(record["verdict"])


class Replay:
    def __init__(self, fuse_home: Path, config_file: Path, environment: Mapping[str, str]) -> None:
        self._load = partial(load_config, fuse_home, environment=environment, user_file=config_file)
        self._settings = lru_cache(maxsize=256)(self._settings_for)
        self.loaded = self._load(None)

    def judge(self, record: Json) -> GateDecision:
        facts = {"sandbox_level": "full", **record["place"]}
        place = Place(**{name: facts[name] for name in Place.__struct_fields__})
        who = (record["binding"], record["tenant"], record["subject"])
        settings = self._settings(place.workspace, *who)
        return judge(Call(record["tool"], record["args"]), settings, place)

    def _settings_for(self, workspace: str, binding: str, tenant: str, subject: str) -> Settings:
        entry = self._auth_entry(tenant, subject) if binding == "net" else None
        loaded = self.loaded.for_remote(entry) if entry else self._load(Path(workspace))
        return loaded.gate_settings()

    def _auth_entry(self, tenant: str, subject: str) -> AuthEntry | None:
        """Returns the principal's config entry, or None for the local user and the dev token."""
        config = self.loaded.config
        for entry in config.loop_server.auth:
            if (entry.tenant, entry.subject) == (tenant, subject):
                return entry
        local = (LOCAL_USER.subject, config.tool_identity.local_subject)
        if tenant == LOCAL_USER.tenant and subject in local:
            return None
        # A principal that the config no longer names still gets none of the operator's grants.
        return AuthEntry.model_validate({"token": "unused"})
