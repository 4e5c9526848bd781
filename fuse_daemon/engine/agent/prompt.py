"""The prompts, which live in data files. Nothing in them varies between calls, so caches hit."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from fuse_daemon.services.models.base import ModelInfo


@cache
def prompt(name: str) -> str:
    return (Path(__file__).with_name("prompts") / f"{name}.md").read_text("utf-8").strip()


def system_prompt(model: ModelInfo, sections: Iterable[str]) -> str:
    if model.minimal:
        parts = [model.system_prefix, prompt("minimal")]
    else:
        parts = [model.system_prefix, prompt("system"), *sections]
    return "\n\n".join(filter(None, parts))
