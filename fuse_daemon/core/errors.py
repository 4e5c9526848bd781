"""Failures that are safe to show. Any other exception is a bug, and its text stays in the log."""

import logging


class FuseError(Exception):
    """An error for the user. Its message names the cause and the fix."""

    # For the few that a program treats apart: `refusal` or `turn_limit`.
    cause = ""


class BadRequest(FuseError):
    pass


class OutOfRange(BadRequest):
    pass


class NotFound(FuseError):
    pass


class Forbidden(FuseError):
    pass


class LimitReached(FuseError):
    pass


class TurnLimitReached(LimitReached):
    cause = "turn_limit"


class Unavailable(FuseError):
    """The same request may succeed later, or on another instance."""


class TimedOut(FuseError):
    pass


def first_leaf(error: BaseException) -> BaseException:
    """Unwraps the first real error from a task group's exception groups."""
    return first_leaf(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def outcome_of(error: Exception) -> str:
    return "timeout" if isinstance(first_leaf(error), TimedOut) else "error"


def cause_of(error: Exception) -> str:
    return leaf.cause if isinstance(leaf := first_leaf(error), FuseError) else ""


def explain(error: Exception) -> str:
    """Returns a message for a user or a model. For a bug, it logs the traceback."""
    cause = first_leaf(error)
    if isinstance(cause, FuseError):
        return str(cause)
    logging.getLogger("fuse").error("internal error", exc_info=error)
    return f"Internal error ({type(cause).__name__}). `fuse daemon logs` has the details."
