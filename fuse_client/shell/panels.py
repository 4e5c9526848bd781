"""Things that wait for a key: an approval, a question, a list to pick from."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fuse_client.daemon.wire import Json
from fuse_client.display import asks
from fuse_client.display.calls import text_lines
from fuse_client.display.style import Paint, clip
from fuse_client.shell.wrapping import flow, wrap

_VISIBLE_CHOICES = 8


class Panel:
    title = ""
    placeholder = ""  # set while the panel takes typed text, in place of the input box

    def body(self, paint: Paint) -> list[str]:
        return []

    def controls(self, width: int, paint: Paint, typed: str) -> list[str]:
        raise NotImplementedError

    def press(self, key: str, typed: str) -> bool:
        """Handles a key. Returns False if the panel has no use for it."""
        raise NotImplementedError


class ApprovalPanel(Panel):
    def __init__(self, ask: Json, answer: Callable[[Json], None]) -> None:
        self.title = asks.title(ask)
        self._ask = ask
        self._answer = answer

    def body(self, paint: Paint) -> list[str]:
        return asks.approval_lines(self._ask, paint)

    def controls(self, width: int, paint: Paint, typed: str) -> list[str]:
        if self.placeholder:
            return [paint("Refusing. Enter sends it, with your advice if you type any.", "dim")]
        return flow(asks.key_hints(self._ask, paint), "   ", width)

    def press(self, key: str, typed: str) -> bool:
        if self.placeholder:
            if key == "enter":
                self._answer({"answer": "no", "advice": typed.strip()})
            return key == "enter"
        answer = asks.answer_keys(self._ask).get(key.lower())
        if answer == "no":
            self.placeholder = "What should fuse do instead?"
        elif answer:
            self._answer({"answer": answer})
        return bool(answer) or key.lower() in ("y", "s", "a", "n")


class QuestionPanel(Panel):
    placeholder = "Or answer in your own words"

    def __init__(self, ask: Json, answer: Callable[[Json], None]) -> None:
        self.title = asks.title(ask)
        self._ask = ask
        self._answer = answer
        self._options: list[Json] = ask["options"]
        self._many = bool(ask.get("multiSelect"))
        self._cursor = 0
        self._ticked: set[int] = set()

    def body(self, paint: Paint) -> list[str]:
        return text_lines(self._ask["question"])

    def controls(self, width: int, paint: Paint, typed: str) -> list[str]:
        rows = []
        for index in _window(self._cursor, len(self._options)):
            box = ("[x] " if index in self._ticked else "[ ] ") * self._many
            pointer = paint(">", "cyan") if index == self._cursor and not typed else " "
            text = asks.option_text(self._options[index], paint)
            rows += wrap(f"{pointer} {index + 1}. {box}{text}", width, "     ")[:3]
        how = "Space or a number ticks, Enter sends" if self._many else "A number, or ↑↓ and Enter"
        return [*rows, paint(how, "dim")]

    def press(self, key: str, typed: str) -> bool:
        numbers = [str(number + 1) for number in range(min(len(self._options), 9))]
        if key == "enter":
            unchosen = not (typed.strip() or self._ticked) and self._options
            self._send({self._cursor} if unchosen else self._ticked, typed.strip())
        elif key in ("up", "down") and self._options:
            self._cursor = (self._cursor + (1 if key == "down" else -1)) % len(self._options)
        elif typed or not (key in numbers or (key == " " and self._many)):
            return False
        elif self._many:
            self._cursor = self._cursor if key == " " else int(key) - 1
            self._ticked ^= {self._cursor}
        else:
            self._send({int(key) - 1}, "")
        return True

    def _send(self, chosen: set[int], own_words: str) -> None:
        labels = [self._options[index]["label"] for index in sorted(chosen)]
        self._reply([*labels, own_words] if own_words else labels)

    def _reply(self, choices: list[str]) -> None:
        self._answer({"choices": choices})


class PlanPanel(QuestionPanel):
    placeholder = "Or say what to change"
    # The user's own version, which goes with the answer.
    edited = ""

    @property
    def text(self) -> str:
        return self.edited or "\n".join(text_lines(self._ask["question"]))

    def body(self, paint: Paint) -> list[str]:
        lines = text_lines(self.text)
        return [paint(line, "bold") if line.startswith("#") else line for line in lines]

    def controls(self, width: int, paint: Paint, typed: str) -> list[str]:
        *rows, how = super().controls(width, paint, typed)
        return [*rows, how + paint(" · Ctrl+G edits the plan", "dim")]

    def _reply(self, choices: list[str]) -> None:
        self._answer({"choices": choices, "advice": self.edited})


@dataclass
class Picker(Panel):
    """Typing narrows the list."""

    title: str = field()
    choices: dict[str, str]  # value to printable text
    chosen: Callable[[str], None]
    placeholder: str = "Type to filter"
    cursor: int = 0

    def controls(self, width: int, paint: Paint, typed: str) -> list[str]:
        values = self._matching(typed)
        rows = [
            paint(f"> {text}", "cyan bold") if index == self.cursor else f"  {text}"
            for index in _window(self.cursor, len(values))
            for text in [clip(self.choices[values[index]], width - 2)]
        ]
        place = f"{self.cursor + 1} of {len(values)}" if values else "No match"
        return [*rows, paint(f"{place} · ↑↓ and Enter · Esc closes", "dim")]

    def press(self, key: str, typed: str) -> bool:
        values = self._matching(typed)
        if key == "enter" and values:
            self.chosen(values[self.cursor])
        elif key in ("up", "down") and values:
            self.cursor = (self.cursor + (1 if key == "down" else -1)) % len(values)
        elif key != "enter":
            self.cursor = 0
            return False
        return True

    def _matching(self, typed: str) -> list[str]:
        values = [value for value, text in self.choices.items() if typed.lower() in text.lower()]
        self.cursor = min(self.cursor, max(len(values) - 1, 0))
        return values


def _window(cursor: int, length: int) -> range:
    first = max(0, min(cursor - _VISIBLE_CHOICES // 2, length - _VISIBLE_CHOICES))
    return range(first, min(first + _VISIBLE_CHOICES, length))
