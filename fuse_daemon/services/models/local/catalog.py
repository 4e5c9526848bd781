"""Which local model suits this machine."""

import os
import tomllib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path

from msgspec import Struct

from fuse_daemon.services.models.base import ModelError

DEFAULT_CONTEXT_WINDOW = 8192
NO_ENGINE = (
    "The local model's engine, mistralrs, is not installed. "
    "Install fuse with its `local` extra, or choose another model with `fuse init`."
)
TRIAL_NOTICE = (
    "{} is only good for trying fuse out: it is slow, and gets much wrong. "
    "For real work, choose a provider or a gateway with `fuse init`."
)


class Candidate(Struct, frozen=True):
    id: str
    download_gb: float
    cores: int
    memory_gb: float
    context_window: int
    trial_only: bool


class Machine(Struct, frozen=True):
    cores: int
    memory_gb: float

    @classmethod
    def this(cls, cgroup: Path = Path("/sys/fs/cgroup")) -> "Machine":
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        affinity = getattr(os, "sched_getaffinity", None)
        cores = len(affinity(0)) if affinity else os.cpu_count() or 1
        # A container's limits, which are the word `max` when there are none.
        with suppress(OSError, ValueError):
            memory = min(memory, int((cgroup / "memory.max").read_text()))
        with suppress(OSError, ValueError):
            quota, period = map(int, (cgroup / "cpu.max").read_text().split())
            cores = min(cores, max(1, quota // period))
        return cls(cores, memory / 1e9)


@cache
def candidates() -> dict[str, Candidate]:
    table = tomllib.loads(files(__package__).joinpath("candidates.toml").read_text())
    return {row["id"]: Candidate(**row) for row in table["model"]}


def choose(machine: Machine, is_available: Callable[[str], bool]) -> Candidate:
    for candidate in candidates().values():
        fits = candidate.cores <= machine.cores and candidate.memory_gb <= machine.memory_gb
        if fits and is_available(candidate.id):
            return candidate
    raise ModelError(
        "No local model can be downloaded from huggingface.co. Check the connection, "
        "or name a folder that holds one: `fuse init --local FOLDER`."
    )
