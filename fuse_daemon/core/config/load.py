"""Builds the config of one loop from its layers."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import islice
from operator import attrgetter
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from fuse_daemon.core.config import local_file
from fuse_daemon.core.config.document import ConfigError, Document, KeyPath, read_file
from fuse_daemon.core.config.foreign.files import ForeignSettings, read_foreign_settings
from fuse_daemon.core.config.foreign.hooks import Hook, parse_hooks
from fuse_daemon.core.config.kept import KeptConfig
from fuse_daemon.core.config.layers import (
    changed,
    matching_projects,
    overlay,
    without_operator_grants,
)
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.config.sections.loop_server import AuthEntry
from fuse_daemon.core.config.sections.mcp import McpServer
from fuse_daemon.core.config.sections.models import Gateway
from fuse_daemon.core.config.unread import unread_local_files, unread_user_files
from fuse_daemon.core.config.validate import MAX_WARNINGS, known_part, validate
from fuse_daemon.core.errors import BadRequest, FuseError
from fuse_daemon.core.setup_items import fault_warnings
from fuse_daemon.core.validation import ValidationError
from fuse_daemon.core.worktrees import project_directory
from fuse_policy.restrictions import restriction_warning
from fuse_policy.types import BUILT_IN, Pattern, Settings
from fuse_proto.text import one_line

MAX_USER_BYTES = 1 << 20
_WARNED_FILE = "config-warned"
_GATEWAY_VARIABLES = {"url": "LLM_GATEWAY_URL", "key": "LLM_GATEWAY_KEY"}


class UserFile(Struct, frozen=True):
    document: Document
    config: Config
    unknown_keys: tuple[str, ...]
    digest: str
    hooks: list[Hook]


class LoadedConfig(Struct, frozen=True):
    config: Config
    fuse_home: Path
    _user: UserFile
    # Each applied block, to find the line that a rule came from.
    _layers: tuple[tuple[Document, KeyPath], ...]
    _standing_warnings: tuple[str, ...]
    # The warnings of files that the user may have meant as their config.
    _unread: tuple[str, ...]
    # What Claude Code's files say. None without a working directory.
    foreign: ForeignSettings | None = None

    __repr__ = object.__repr__  # It holds secrets.

    @property
    def user_file(self) -> Path:
        return self._user.document.path

    @property
    def hooks(self) -> list[Hook]:
        """Those of the user's config."""
        return self._user.hooks

    @property
    def model_configured(self) -> bool:
        """Whether the user chose a gateway, a default model or an alias."""
        return bool(self.config.gateway.model_fields_set or self._user.document.data.get("models"))

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(map(one_line, self._user.unknown_keys + self._standing_warnings))

    def due_warnings(self) -> tuple[str, ...]:
        """Returns the warnings. Those for unknown keys come once for each version of the file."""
        if not self._user.unknown_keys:
            return self.warnings
        record, mark = self.fuse_home / _WARNED_FILE, f"1 {self._user.digest}\n".encode()
        with suppress(OSError):
            if record.read_bytes() == mark:
                return self.warnings[len(self._user.unknown_keys) :]
        # In a read-only home the warnings repeat.
        with suppress(OSError):
            record.touch(0o600)
            record.write_bytes(mark)
        return self.warnings

    @contextmanager
    def naming_unread_files(self) -> Iterator[None]:
        """Adds them to an error, since the setting that is missing may be in one of them."""
        try:
            yield
        except FuseError as error:
            if self._unread:
                error.args = (" ".join([str(error), *map(one_line, self._unread)]),)
            raise

    def with_servers(self, entries: Sequence[Mapping[str, object]]) -> "LoadedConfig":
        """Adds an editor's MCP servers. None may take the name and rules of the user's own."""
        servers, warnings = {each.name: each for each in self.config.mcp_servers}, []
        for entry in entries:
            try:
                server = McpServer.model_validate(entry, context={"home": ""})
                fault = "another server has that name" * (server.name in servers)
            except ValidationError as error:
                fault = ", ".join(f"`{e['loc'][0]}`: {e['msg']}" for e in error.errors())
            if fault:
                warnings.append(
                    f"The editor's MCP server {entry.get('name')!r} is left out: {fault}."
                )
            else:
                servers[server.name] = server
        config = changed(self.config, mcp_servers=tuple(servers.values()))
        return replace(
            self, config=config, _standing_warnings=(*self._standing_warnings, *warnings)
        )

    def for_remote(self, entry: AuthEntry) -> "LoadedConfig":
        entries = self._user.config.loop_server.auth
        own = [("loop_server", "auth", i) for i, other in enumerate(entries) if other == entry]
        return replace(
            self,
            config=without_operator_grants(self.config, entry),
            _layers=(*((self._user.document, key) for key in own), *self._layers),
            _unread=(),
        )

    def gate_settings(self) -> Settings:
        permissions, sandbox = self.config.permissions, self.config.sandbox
        harmless = self._patterns("permissions", "harmless_tools")
        brokered = [host for entry in self.config.credentials.values() for host in entry.hosts]
        return Settings(
            mode=permissions.mode,
            disabled=self._patterns("permissions", "disabled"),
            auto_approve=self._patterns("permissions", "auto_approve") + harmless,
            always_prompt=self._patterns("permissions", "always_prompt"),
            deny=self._patterns("permissions", "auto", "deny"),
            ask=self._patterns("permissions", "auto", "ask"),
            fetch_deny=self._patterns("permissions", "auto", "fetch_deny"),
            fetch_ask=self._patterns("permissions", "auto", "fetch_ask"),
            network_allow=self._patterns("sandbox", "network", "allow"),
            placeholders=tuple(entry.env for entry in self.config.credentials.values()),
            passed_variables=sandbox.pass_env,
            brokered_hosts=tuple(map(Pattern, (*sandbox.network.read_only, *brokered))),
            harmless_tools=harmless,
            private_hosts=self.config.research.private_hosts,
            write_roots=permissions.auto.write_roots,
            hide=sandbox.hide,
            allow_push=permissions.auto.allow_push,
            trust_sandbox=permissions.auto.trust_sandbox,
        )

    def _patterns(self, *key: str) -> tuple[Pattern, ...]:
        sources: dict[str, str] = {}
        for document, block in self._layers:
            for index, text in enumerate(document.get((*block, *key)) or ()):
                sources.setdefault(text, document.source((*block, *key, index)))
        texts = attrgetter(".".join(key))(self.config)
        return tuple(Pattern(text, sources.get(text, BUILT_IN)) for text in texts)


def load_config(
    fuse_home: Path,
    cwd: Path | None,
    environment: Mapping[str, str],
    *,
    user_file: Path | None = None,
) -> LoadedConfig:
    """Without a `cwd` there is no project layer and no local file."""
    path, home = user_file or fuse_home / "config.yml", home_of(environment)
    content = read_file(path, MAX_USER_BYTES, follow_link=True)
    if content is None and user_file:
        raise ConfigError(f"{path} does not exist. Check the path.")
    kept = None if user_file else KeptConfig.of(fuse_home, content or b"")
    user = parse_user_file(path, content or b"", home, kept)
    config, layers = user.config, [(user.document, KeyPath())]
    unread = [] if user_file else unread_user_files(path)
    warnings: list[str] = []
    if cwd:
        # A work tree of fuse's has the settings of the checkout that it was made from.
        project = project_directory(fuse_home, cwd)
        for key in matching_projects(config.projects, project, home):
            config = overlay(config, user.config.projects[key])
            layers.append((user.document, ("projects", key)))
        for local_path in dict.fromkeys(place / local_file.NAME for place in (project, cwd)):
            if planted := read_file(local_path, local_file.MAX_BYTES, follow_link=False):
                config, counted, ignored = local_file.tighten(
                    config, _parse_local(local_path, planted)
                )
                layers.append((counted, ()))
                warnings += ignored
            warnings += unread_local_files(local_path)
    restricting = list(layers)
    foreign = read_foreign_settings(cwd, Path(home)) if cwd else None
    if foreign:
        for rules in foreign.rules:
            config = overlay(config, validate(rules, rules.data, home))
            layers.append((rules, ()))
        warnings += fault_warnings(foreign.items)
    config = _with_environment(config, environment)
    if config.gateway.key.get_secret_value().startswith("${"):
        fix = "variables are not expanded here. Write the key itself, or set LLM_GATEWAY_KEY"
        warnings.append(str(user.document.error(("gateway", "key"), fix)))
    warnings += _classifier_warnings(config, layers)
    warnings += islice(_restriction_warnings(config, restricting), MAX_WARNINGS)
    return LoadedConfig(
        config, fuse_home, user, tuple(layers), (*unread, *warnings), tuple(unread), foreign
    )


def home_of(environment: Mapping[str, str]) -> str:
    return environment.get("HOME") or str(Path.home())


@lru_cache(maxsize=8)
def parse_user_file(
    path: Path, content: bytes, home: str, kept: KeptConfig | None = None
) -> UserFile:
    written = _parse_user(path, content, kept)
    data, unknown_keys = known_part(written)
    document = Document(path, data, written.lines)
    config = validate(document, data, home)
    try:
        config.models.resolve()
    except BadRequest as error:
        raise document.error(("models", "default"), str(error)) from None
    hooks, left_out = parse_hooks(document, config.hooks)
    # The user counts on a hook that they wrote here, so a faulty one stops the start.
    if faults := fault_warnings(left_out):
        raise ConfigError(faults[0])
    unknown_keys += map(str, left_out)
    digest = hashlib.sha256(content).hexdigest()
    return UserFile(document, config, tuple(unknown_keys), digest, hooks)


def _parse_user(path: Path, content: bytes, kept: KeptConfig | None) -> Document:
    if not content:
        return Document(path, {}, {})
    if kept and (document := kept.read(path)):
        return document
    from fuse_daemon.core.config.yaml_file import parse

    document = parse(path, content, MAX_USER_BYTES)
    if kept:
        kept.write(document)
    return document


@lru_cache(maxsize=8)
def _parse_local(path: Path, content: bytes) -> Document:
    from fuse_daemon.core.config.yaml_file import parse

    return parse(path, content, local_file.MAX_BYTES)


def _with_environment(config: Config, environment: Mapping[str, str]) -> Config:
    values = {key: environment.get(name, "").strip() for key, name in _GATEWAY_VARIABLES.items()}
    try:
        gateway = Gateway.model_validate({key: value for key, value in values.items() if value})
    except ValidationError as error:
        fault = error.errors()[0]
        name, fix = _GATEWAY_VARIABLES[str(fault["loc"][0])], fault["msg"]
        raise ConfigError(f"{name}: {fix.removeprefix('Value error, ')}.") from None
    return changed(config, gateway=overlay(config.gateway, gateway))


def _restriction_warnings(config: Config, layers: list[tuple[Document, KeyPath]]) -> Iterator[str]:
    """These come on every run, since a rule that matches nothing is a protection that is off."""
    servers = [server.name for server in config.mcp_servers]
    for document, block in layers:
        for key in (("auto", "deny"), ("auto", "ask"), ("always_prompt",), ("disabled",)):
            path = (*block, "permissions", *key)
            for index, text in enumerate(document.get(path) or ()):
                if doubt := restriction_warning(text, servers):
                    yield f"{document.source((*path, index))}: the rule `{text}` {doubt}"


def _classifier_warnings(config: Config, layers: list[tuple[Document, KeyPath]]) -> Iterator[str]:
    """Warns of an unknown classifier. It is no error, as mode auto then asks."""
    key = ("permissions", "auto", "classifier_model")
    try:
        config.models.resolve(config.permissions.auto.classifier_model)
    except BadRequest as error:
        document, block = next(
            (document, block) for document, block in layers[::-1] if document.get((*block, *key))
        )
        yield str(document.error((*block, *key), str(error)))
