"""An argument as a program would receive it."""

from typing import Literal

from msgspec import Struct


class Argument(Struct, frozen=True):
    text: str
    # False if only running the command would tell. `text` then shows how it was written.
    known: bool = True
    # Unknown and unquoted, so it may be any number of arguments.
    splits: bool = False
    # Made by a glob. Files may come and go before it runs, so it must not be taken for code.
    globbed: bool = False
    # Set to a directory if the glob matches every file in it, as `*` does.
    sweeps: str = ""
    # The same, if it is one of those files and came from `ls` or a loop over `*`.
    swept_from: str = ""
    # Stands for files that `find` turns up under `text`: "some" of them, or "all".
    found: Literal["", "some", "all"] = ""
    # Set if this is the value of an array or of `$@`.
    elements: "tuple[Argument, ...] | None" = None

    @property
    def fixed(self) -> bool:
        return self.known and not self.globbed and not self.found


UNKNOWN = Argument("…", known=False, splits=True)
# A value that the command itself computes, such as the output of a substitution.
COMPUTED = Argument("$…", known=False, splits=True)
