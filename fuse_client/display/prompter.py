"""Asks the person at the terminal, for a one-shot task."""

import os
import select
import termios
import time
import tty
from collections.abc import Callable, Collection
from typing import Any

from fuse_client.daemon.wire import ENDS, Json, is_ask, settled_ask
from fuse_client.display import asks, fetches
from fuse_client.display.calls import text_lines
from fuse_client.display.style import Paint
from fuse_proto.text import printable

_TYPING_PAUSE_SECONDS = 0.8
_POLL_SECONDS = 0.1


class _Withdrawn(Exception):
    pass


def put_to_user(event: Json, upcoming: Callable[[], Collection[Json]]) -> list[Json]:
    """The parameters of each `loop.answer` to send: none if the ask is settled elsewhere.

    `upcoming` gives the events that have arrived behind this one.
    """
    ask = event["payload"]

    def withdrawn() -> bool:
        return any(e["kind"] in ENDS or settled_ask(e) == ask["ask_id"] for e in upcoming())

    if fetches.by_host(ask) and not withdrawn():
        time.sleep(fetches.GATHER_SECONDS)
    if withdrawn():
        return []
    behind = upcoming()
    settled = set(map(settled_ask, behind))
    others = [e["payload"] for e in behind if is_ask(e) and e["payload"]["ask_id"] not in settled]
    shown = fetches.gathered(ask, others)
    answer = _Prompter(withdrawn).answer(event["kind"], shown)
    return fetches.answers(shown, answer) if answer else []


class _Prompter:
    """`withdrawn` is polled while the prompt waits."""

    def __init__(self, withdrawn: Callable[[], bool]) -> None:
        # With stdin piped, stderr is the terminal, and is open for reading too.
        self._input = 0 if os.isatty(0) else 2
        self._output = 2 if os.isatty(2) else 0
        self._paint = Paint(True)
        self._withdrawn = withdrawn

    def answer(self, kind: str, ask: Json) -> Json | None:
        line_mode = termios.tcgetattr(self._input)
        try:
            tty.setcbreak(self._input, termios.TCSANOW)
            self._discard_typing()
            self._write(f"\n{self._paint(asks.title(ask), 'yellow bold')}\n")
            put = self._question if kind == "question.ask" else self._approval
            return put(ask, line_mode)
        except _Withdrawn:
            self._write(self._paint("(settled)\n", "dim"))
            return None
        except KeyboardInterrupt:
            self._write("\n")
            raise
        finally:
            termios.tcsetattr(self._input, termios.TCSAFLUSH, line_mode)

    def _approval(self, ask: Json, line_mode: list[Any]) -> Json:
        self._write("".join(f"  {line}\n" for line in asks.approval_lines(ask, self._paint)))
        termios.tcflush(self._input, termios.TCIFLUSH)
        self._write("  ".join(asks.key_hints(ask, self._paint)) + " ")
        keys = asks.answer_keys(ask)
        while True:
            key = self._read()
            if key in ("", "\x1b", "\x04"):
                self._write("→ no\n")
                return {"answer": "no"}
            if answer := keys.get(key.rstrip("\n").lower()):
                break
            self._discard_typing()  # a sentence, or a paste: its letters are no answer
        self._write(f"→ {answer}\n")
        if answer != "no" or key.endswith("\n"):
            return {"answer": answer}
        return {"answer": "no", "advice": self._line("What instead? (Enter to skip) ", line_mode)}

    def _question(self, ask: Json, line_mode: list[Any]) -> Json:
        options = ask["options"]
        self._write("".join(f"  {line}\n" for line in text_lines(ask["question"])))
        self._write("\n" * bool(ask.get("plan")))
        for number, option in enumerate(options, 1):
            self._write(f"  {number}. {asks.option_text(option, self._paint)}\n")
        termios.tcflush(self._input, termios.TCIFLUSH)
        many = ask.get("multiSelect")
        if ask.get("plan"):
            return self._plan(ask, line_mode)
        typed = self._line(f"{'Numbers' if many else 'A number'}, or your own words: ", line_mode)
        labels = {str(number): option["label"] for number, option in enumerate(options, 1)}
        picks = typed.replace(",", " ").split()
        if all(pick in labels for pick in picks) and (many or len(picks) <= 1):
            return {"choices": [labels[pick] for pick in picks]}
        return {"choices": [typed]}

    def _plan(self, ask: Json, line_mode: list[Any]) -> Json:
        from fuse_client.display.editor import edit

        labels = {str(number): option["label"] for number, option in enumerate(ask["options"], 1)}
        edited, prompt = "", "A number, e to edit the plan, or what to change: "
        while (typed := self._line(prompt, line_mode)).lower() == "e":
            text = edit(edited or printable(ask["question"]))
            self._write("Your version stands.\n" if text else "The editor gave no plan.\n")
            edited = text or edited
        return {"choices": [labels.get(typed, typed)], "advice": edited}

    def _discard_typing(self) -> None:
        """Waits for a pause, so that keys meant for something else never answer the prompt."""
        wait = 0.0
        while select.select([self._input], [], [], wait)[0] and os.read(self._input, 4096):
            wait = _TYPING_PAUSE_SECONDS

    def _line(self, prompt: str, line_mode: list[Any]) -> str:
        termios.tcsetattr(self._input, termios.TCSANOW, line_mode)
        self._write(prompt)
        return self._read().strip()

    def _read(self) -> str:
        while not select.select([self._input], [], [], _POLL_SECONDS)[0]:
            if self._withdrawn():
                raise _Withdrawn
        return os.read(self._input, 4096).decode(errors="replace")

    def _write(self, text: str) -> None:
        with open(self._output, "w", encoding="utf-8", closefd=False) as terminal:
            terminal.write(text)
