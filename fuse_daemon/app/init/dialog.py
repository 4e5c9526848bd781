"""The questions of `fuse init` on a terminal."""

import getpass
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from fuse_daemon.app.init import choices
from fuse_daemon.app.init.choices import Choice
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.config.sections.models import Gateway, Models
from fuse_daemon.core.errors import BadRequest, FuseError
from fuse_daemon.services.models.providers import providers
from fuse_proto.text import one_line

_MAX_LISTED = 20


def tell(text: str) -> None:
    print(one_line(text), flush=True)


def confirm(question: str, default: bool = False) -> bool:
    question += " [Y/n]" if default else " [y/N]"
    while (answer := _ask(question).lower()) not in ("", "y", "yes", "n", "no"):
        tell("Type y or n.")
    return answer.startswith("y") if answer else default


def choose_model(config: Config, environment: Mapping[str, str]) -> Choice:
    found = _found(config, environment)
    named_gateway = partial(_named_gateway, config.models, environment)
    menu: list[tuple[str, Callable[[], Choice]]] = [
        *((choice.label, partial(replace, choice)) for choice in found),
        ("A small model on this machine. No key; for trying fuse out", partial(choices.local, "")),
        ("Another model on this machine: a name on huggingface.co, or a folder", _named_local),
        ("A LiteLLM or other OpenAI-compatible gateway", named_gateway),
    ]
    while True:
        tell("Which model should fuse use?")
        for number, (label, _) in enumerate(menu, 1):
            tell(f"  {number}. {label}")
        answer = _ask("Choose", default="1").rstrip(".")
        if answer not in [str(number + 1) for number in range(len(menu))]:
            tell(f"Type a number from 1 to {len(menu)}.")
            continue
        try:
            return menu[int(answer) - 1][1]()
        except _NoAnswer:
            raise
        except FuseError as error:
            tell(str(error))


def _found(config: Config, environment: Mapping[str, str]) -> list[Choice]:
    found, gateway = [], config.gateway
    with suppress(FuseError):
        listed = choices.listed_models(gateway.url, gateway.key.get_secret_value(), environment)
        found.append(choices.gateway(gateway.url, listed, "", config.models))
    for name in providers():
        if choices.key_variable(name, environment):
            try:
                found.append(choices.provider(name, "", environment))
            except BadRequest as error:
                tell(str(error))
    with suppress(FuseError):
        found.append(choices.ollama("", environment))
    return found


def _named_local() -> Choice:
    return choices.local(_ask("Name or folder"))


def _named_gateway(models: Models, environment: Mapping[str, str]) -> Choice:
    url = choices.checked_url(_ask("Its URL, which usually ends in /v1"))
    try:
        key = getpass.getpass("Its key, to save in the config (Enter for none): ").strip()
    except EOFError:
        raise _NoAnswer from None
    listed = choices.listed_models(url, key or environment.get("LLM_GATEWAY_KEY", ""), environment)
    tell(f"It lists: {', '.join(listed[:_MAX_LISTED]) or 'no models. Check the URL and the key'}.")
    choice = choices.gateway(url, listed, _ask("Model", default=choices.best(listed)), models)
    # With no key typed, one saved for an earlier gateway must not go to this one.
    key = key or Gateway().key.get_secret_value()
    return replace(choice, settings=choice.settings | {("gateway", "key"): key})


class _NoAnswer(BadRequest):
    def __init__(self) -> None:
        super().__init__("No answer, so nothing was saved. Run `fuse init` again.")


def _ask(question: str, default: str = "") -> str:
    print(f"{question} [{one_line(default)}]: " if default else f"{question}: ", end="", flush=True)
    try:
        return input().strip() or default
    except EOFError:
        print()
        raise _NoAnswer from None
