"""A conversation's mode, model and slash commands, from the facts of `loop.describe`."""

from acp import RequestError

from fuse_client.acp.daemon import INVALID_PARAMS
from fuse_client.daemon.wire import Json
from fuse_client.display.modes import is_degraded, note

_OWN_COMMANDS = {
    "compact": "Summarize the conversation to make room",
    "review": "What this conversation has done",
}


def state(facts: Json) -> Json:
    """Both ways to offer the modes, as some editors know only the older one."""
    modes = [
        {"id": name, "name": name.capitalize(), "description": _description(mode, facts)}
        for name, mode in _modes(facts).items()
    ]
    current = {"currentModeId": _current_mode(facts), "availableModes": modes}
    return {"modes": current, "configOptions": options(facts)}


def options(facts: Json) -> list[Json]:
    def select(name: str, current: str, values: list[str]) -> Json:
        about = {"id": name, "name": name.capitalize(), "category": name, "type": "select"}
        listed = [{"value": value, "name": value} for value in values]
        return about | {"currentValue": current, "options": listed}

    return [
        select("mode", _current_mode(facts), list(_modes(facts))),
        select("model", facts["model"], list(dict.fromkeys([*facts["usable"], facts["model"]]))),
    ]


def updates(facts: Json) -> list[Json]:
    return [
        {"sessionUpdate": "current_mode_update", "currentModeId": _current_mode(facts)},
        {"sessionUpdate": "config_option_update", "configOptions": options(facts)},
    ]


def choice(facts: Json, option: str, value: object) -> Json:
    """The parameters of `loop.set`."""
    if option == "mode" and value in _modes(facts):
        return {"mode": _modes(facts)[str(value)]}
    if option == "model" and isinstance(value, str) and value:
        return {"model": value}
    raise RequestError(INVALID_PARAMS, f"fuse offers no {option[:64]} {str(value)[:64]!r}.")


def commands(facts: Json) -> Json:
    listed: list[Json] = [
        {"name": name, "description": text} for name, text in _OWN_COMMANDS.items()
    ]
    listed += [
        {"name": name, "description": skill["description"], "input": {"hint": "arguments"}}
        for skill in facts["skills"]
        if (name := skill["command"].removeprefix("/")) not in _OWN_COMMANDS
    ]
    return {"sessionUpdate": "available_commands_update", "availableCommands": listed}


def _modes(facts: Json) -> dict[str, str]:
    """The daemon's mode for each name. One that the config chose is listed too."""
    working = next((mode for mode in ("auto", "autonomous") if not is_degraded(mode, facts)), "")
    offered = {"careful": "smart", "autonomous": working, "plan": "plan"}
    modes = {name: mode for name, mode in offered.items() if mode}
    return modes if facts["mode"] in modes.values() else modes | {facts["mode"]: facts["mode"]}


def _description(mode: str, facts: Json) -> str:
    return note(mode, facts).removeprefix("careful: ")


def _current_mode(facts: Json) -> str:
    return next(name for name, mode in _modes(facts).items() if mode == facts["mode"])
