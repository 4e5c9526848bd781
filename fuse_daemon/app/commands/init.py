"""`fuse init`: chooses a model and a profile, and saves them."""

import os
import sys
from argparse import Namespace
from pathlib import Path

from fuse_daemon.app.commands.arguments import CommandParser
from fuse_daemon.app.init import choices, profiles
from fuse_daemon.app.init.choices import Choice, Settings
from fuse_daemon.app.init.dialog import choose_model, confirm, tell
from fuse_daemon.app.init.registries import registry_hosts
from fuse_daemon.app.init.sandbox import choose_level
from fuse_daemon.app.init.tokens import found_tokens
from fuse_daemon.core.config.edit import set_keys
from fuse_daemon.core.config.load import LoadedConfig, load_config
from fuse_daemon.core.config.sections.models import Gateway
from fuse_daemon.core.errors import BadRequest
from fuse_daemon.engine.gate import profile_hint
from fuse_daemon.services.models.providers import providers
from fuse_proto.local import fuse_home

_TOKEN_QUESTION = "Let commands use it without seeing it? Reads pass, and writes ask."


def main(argv: list[str]) -> int:
    args = _parse(argv)
    loaded = load_config(Path(fuse_home()), None, os.environ)
    interactive = not argv
    if interactive and not sys.stdin.isatty():
        raise BadRequest(
            "There is no terminal to ask on. Choose with `fuse init --auto`, `--provider NAME`, "
            "`--gateway URL`, `--ollama` or `--local`, and add `--profile autonomous` or `careful`."
        )
    choice = choose_model(loaded.config, os.environ) if interactive else _pick(args, loaded)
    choice = choice and choices.with_window(choice, os.environ)
    settings = dict(choice.settings) if choice else {}
    profile = profiles.choose_profile(loaded.config) if interactive else args.profile
    autonomous = profile == profiles.AUTONOMOUS
    if profile:
        settings |= profiles.settings_for(profile, loaded.config)
    if interactive or autonomous or args.allow_registries:
        settings |= _registries(loaded, ask=interactive and not autonomous, read_only=autonomous)
    if interactive or autonomous or args.allow_tokens:
        settings |= _tokens(loaded, ask=interactive, take=args.allow_tokens)
    settings |= choose_level(loaded.config, args.sandbox_level, ask=interactive)
    if settings:
        set_keys(loaded.user_file, settings, header=choices.HEADER)
        tell(f"Saved in {loaded.user_file}.")
    if interactive or profile:
        profile_hint.silence(loaded.fuse_home)
    for line in profiles.describe(profile, loaded.config, proposed=interactive) if profile else ():
        tell(line)
    if choice:
        for line in (f"fuse uses {choice.label}.", *choice.notes):
            tell(line)
        url = settings.get(("gateway", "url"))
        if url and os.environ.get("LLM_GATEWAY_URL", "") not in ("", url):
            tell("LLM_GATEWAY_URL is set, and wins over the saved URL. Unset it.")
    return 0


def _parse(argv: list[str]) -> Namespace:
    parser = CommandParser(
        "fuse init", description="Choose a model and a profile. Without flags, it asks."
    )
    add = parser.add_argument
    ways = [
        add("--auto", action="store_true", help="keep what is set up, else use the local model"),
        add("--provider", type=str.lower, choices=providers(), help="call it directly"),
        add("--gateway", metavar="URL", help="a LiteLLM or other OpenAI-compatible gateway"),
        add("--ollama", nargs="?", const="", metavar="MODEL", help="a running Ollama"),
        add("--local", nargs="?", const="", metavar="MODEL", help="a hub model or a folder"),
    ]
    add("--id", type=str.strip, default="", help="the model to use with --provider or --gateway")
    add("--profile", type=str.lower, choices=profiles.PROFILES, help="how much runs unasked")
    add("--sandbox-level", type=str.lower, choices=("full", "landlock"), help="the sandbox to use")
    add("--allow-registries", action="store_true", help="let commands reach package registries")
    add("--allow-tokens", action="store_true", help="let commands use your tokens, unseen")
    args = parser.parse_args(argv)
    given = [way.option_strings[0] for way in ways if getattr(args, way.dest) != way.default]
    if len(given) > 1:
        parser.error(f"choose one of {' and '.join(given)}")
    if args.id and not (args.provider or args.gateway):
        parser.error("--id goes with --provider or --gateway")
    return args


def _pick(args: Namespace, loaded: LoadedConfig) -> Choice | None:
    if args.provider:
        return choices.provider(args.provider, args.id, os.environ)
    if args.gateway is not None:
        return _gateway(choices.checked_url(args.gateway), args.id, loaded)
    if args.ollama is not None:
        return choices.ollama(args.ollama, os.environ)
    if args.local is not None:
        return choices.local(args.local)
    return _automatic(loaded) if args.auto else None


def _gateway(url: str, model_id: str, loaded: LoadedConfig) -> Choice:
    saved = load_config(loaded.fuse_home, None, {}).config.gateway
    if saved.url != url and saved.key != Gateway().key:
        raise BadRequest(
            f"{loaded.user_file} holds the key of another gateway. Remove `gateway.key` from it, "
            "or run `fuse init` without flags to enter a new key."
        )
    listed = choices.listed_models(url, loaded.config.gateway.key.get_secret_value(), os.environ)
    return choices.gateway(url, listed, model_id, loaded.config.models)


def _automatic(loaded: LoadedConfig) -> Choice | None:
    """Chooses a model unasked, but never a provider whose key merely happens to be set."""
    gateway, models = loaded.config.gateway, loaded.config.models
    if loaded.model_configured:
        tell(f"Keeping the model that is set up: {models.default}.")
        return None
    listed = choices.listed_models(gateway.url, gateway.key.get_secret_value(), os.environ)
    if models.resolve().id in listed:
        tell(f"Keeping the gateway at {gateway.url}.")
        return None
    return choices.gateway(gateway.url, listed, "", models) if listed else choices.local("")


def _registries(loaded: LoadedConfig, *, ask: bool, read_only: bool) -> Settings:
    network = loaded.config.sandbox.network
    key, listed = ("read_only", network.read_only) if read_only else ("allow", network.allow)
    known = (*listed, *network.read_only)
    hosts = [host for host in registry_hosts(os.environ, Path.cwd()) if host not in known]
    if not hosts:
        tell("Found no package registry to add.")
        return {}
    limit = " Commands may read from them, but not send to them." * read_only
    tell(f"Your package tools download from {', '.join(hosts)}.{limit}")
    if ask and not confirm("Let sandboxed commands reach them without asking?"):
        return {}
    return {("sandbox", "network", key): [*listed, *hosts]}


def _tokens(loaded: LoadedConfig, *, ask: bool, take: bool) -> Settings:
    settings: Settings = {}
    found = found_tokens(loaded.config, os.environ, Path.cwd())
    for token in found:
        tell(f"Found {token.label}, for {', '.join(token.entry['hosts'])}.")
        if take or (ask and confirm(_TOKEN_QUESTION)):
            settings["credentials", token.name] = token.entry
    if take and not found:
        tell("Found no token to add.")
    elif found and not (ask or take):
        tell("To let commands use these without seeing them, run `fuse init --allow-tokens`.")
    return settings
