"""Completes `/` commands, their arguments, and `@` files."""

import heapq
import os
import time
from collections import deque
from collections.abc import Callable, Iterator

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from fuse_client.daemon.wire import Json
from fuse_client.options import MODES
from fuse_proto.text import one_line

_MAX_FILES = 20_000
_MAX_SUGGESTIONS = 50
_FRESH_SECONDS = 5
_SKIPPED = ("node_modules", "__pycache__", "target", "venv")


class ShellCompleter(Completer):
    def __init__(
        self,
        commands: Callable[[], dict[str, str]],
        facts: Callable[[], Json],
        models: Callable[[], dict[str, str]],
    ) -> None:
        self._models = models
        self._commands = commands
        self._facts = facts
        self._files: list[str] = []
        self._listed_at = -float("inf")

    def get_completions(self, document: Document, _: CompleteEvent) -> Iterator[Completion]:
        word = document.get_word_before_cursor(WORD=True)
        command, space, argument = document.text_before_cursor.partition(" ")
        if word.startswith("@"):
            for path in self._matching_files(word[1:].lower()):
                yield Completion(f'@"{path}"' if " " in path else f"@{path}", -len(word), path)
        elif command.startswith("/") and not space:
            for name, description in self._commands().items():
                if name.startswith(command.lower()):
                    yield Completion(name, -len(command), display_meta=description)
        elif command in ("/mode", "/model"):
            models = self._models()
            for name, note in (dict.fromkeys(MODES, "") if command == "/mode" else models).items():
                if name.startswith(argument):
                    yield Completion(one_line(name), -len(argument), display_meta=one_line(note))

    def _matching_files(self, wanted: str) -> list[str]:
        if time.monotonic() - self._listed_at > _FRESH_SECONDS:
            self._files, self._listed_at = _walk(self._facts()["workspace"]), time.monotonic()

        def rank(path: str) -> tuple[bool, bool, int, str]:
            name = os.path.basename(path.rstrip("/")).lower()
            return not name.startswith(wanted), wanted not in path.lower(), path.count("/"), path

        matching = (path for path in self._files if _in_order(wanted, path.lower()))
        return heapq.nsmallest(_MAX_SUGGESTIONS, matching, key=rank)


def take_suggestion(draft: Buffer) -> bool:
    """Completes a half-typed command or file name when Enter is pressed."""
    if not (menu := draft.complete_state) or not menu.completions:
        return False
    word = menu.original_document.get_word_before_cursor(WORD=True).lower()
    chosen = menu.current_completion or menu.completions[0]
    if menu.current_completion:
        wanted = chosen.text.startswith("@")
    else:
        whole = any(word == each.text.lower() for each in menu.completions)
        wanted = word.startswith(("/", "@")) and word[1:] in chosen.text.lower() and not whole
    if wanted:
        draft.apply_completion(chosen)
        draft.insert_text(" ")
    return wanted


def _in_order(wanted: str, path: str) -> bool:
    letters = iter(path)
    return all(letter in letters for letter in wanted)


def _walk(root: str) -> list[str]:
    """Shallow files first. Git is not asked: a repository's config could make it run code."""
    paths: list[str] = []
    folders = deque([""])
    while folders and len(paths) < _MAX_FILES:
        folder = folders.popleft()
        try:
            with os.scandir(os.path.join(root, folder)) as entries:
                for entry in entries:
                    if len(paths) >= _MAX_FILES:
                        break
                    if not entry.is_dir(follow_symlinks=False):
                        paths.append(one_line(folder + entry.name))
                    elif not entry.name.startswith(".") and entry.name not in _SKIPPED:
                        folders.append(f"{folder}{entry.name}/")
                        paths.append(one_line(folders[-1]))
        except OSError:
            continue
    return paths
