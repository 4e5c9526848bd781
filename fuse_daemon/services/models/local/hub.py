"""Finds a local model's files in a folder or Hugging Face's cache, or downloads them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

from fuse_daemon.services.models.base import ModelError

# Data only: no pickle and no code.
_FILES: dict[str, Any] = {
    "allow_patterns": ["*.json", "*.safetensors", "*.jinja"],
    "ignore_patterns": ["*/*"],
}
_NEEDED = "config.json, tokenizer.json, tokenizer_config.json and safetensors weights"
_PROGRESS_STEPS = 10


def is_available(name: str) -> bool:
    try:
        return bool(cached(name) or hub.get_hf_file_metadata(hub.hf_hub_url(name, "config.json")))
    except Exception:
        return False


def check(name: str) -> None:
    """Raises unless `fetch` can be expected to succeed. Downloads nothing."""
    if name.startswith("/"):
        _checked(Path(name))
    elif not is_available(name):
        raise _not_served(name)


def fetch(name: str, notice: Callable[[str], None]) -> Path:
    if name.startswith("/"):
        return _checked(Path(name))
    if folder := cached(name):
        return folder
    check(name)
    try:
        files = hub.snapshot_download(name, dry_run=True, **_FILES)
        missing = [file for file in files if file.will_download]
        bar = _progress_bar(name, sum(file.file_size or 0 for file in missing), notice)
        for file in missing:
            hub.hf_hub_download(name, file.filename, tqdm_class=bar)
    except BrokenPipeError:
        raise
    except Exception as error:
        raise ModelError(
            f"The download of {name} broke off ({_cause(error)}). "
            "Check the connection and the free disk space, then try again."
        ) from None
    return _checked(Path(files[0].local_path).parent if files else Path(name))


def _cause(error: Exception) -> str:
    """Leaves out the error's own text, whose URLs may be signed or hold a proxy's password."""
    return getattr(error, "strerror", None) or type(error).__name__


def _progress_bar(name: str, total: int, notice: Callable[[str], None]) -> type[tqdm]:
    received = shown = 0
    notice(f"Downloading {name} ({total / 1e9:.1f} GB). This happens once.")

    class Bar(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]
            self.update(options.get("initial", 0))

        def update(self, n: float | None = 1) -> None:
            nonlocal received, shown
            received += int(n or 0)
            step = min(_PROGRESS_STEPS, received * _PROGRESS_STEPS // max(total, 1))
            if step > shown:
                shown = step
                notice(f"Downloading {name}: {step * 100 // _PROGRESS_STEPS}%")

    return Bar


def cached(name: str) -> Path | None:
    try:
        config = hub.try_to_load_from_cache(name, "config.json")
    except ValueError:
        return None
    return Path(config).parent if isinstance(config, str) and _whole(Path(config).parent) else None


def _whole(folder: Path) -> bool:
    index = folder / "model.safetensors.index.json"
    try:
        weights = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else []
        needed = {"config.json", "tokenizer.json", "tokenizer_config.json", *weights}
        return any(folder.glob("*.safetensors")) and all((folder / n).exists() for n in needed)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return False


def _checked(folder: Path) -> Path:
    if not _whole(folder):
        raise ModelError(f"{folder} holds no whole model. Name a readable one with {_NEEDED}.")
    return folder


def _not_served(name: str) -> ModelError:
    return ModelError(
        f"{name} cannot be downloaded from huggingface.co. Check the name and the connection, and "
        "set HF_TOKEN if the model is gated. A folder needs its absolute path."
    )
