"""The ways in which a command ends early, each with its exit status."""

import difflib
import signal
import traceback
from collections.abc import Iterable


class InputError(ValueError):
    """A mistake in the config or in a file that it names. Exit status 2."""


class RunError(RuntimeError):
    """A failure at run time, with a message that needs no traceback. Exit status 1."""


class Stopped(KeyboardInterrupt):
    """A signal asked for a stop. Exit status 128 + its number."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number

    def __str__(self) -> str:
        return f"stopped by {signal.Signals(self.number).name}"


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def suggest(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the nearest spelling of `word`, or else all of the choices."""
    choices = sorted(known)
    if nearest := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean {prefix}{nearest[0]}?"
    return f"Allowed: {', '.join(choices)}."


def require_format(found: object, supported: int, source: object) -> None:
    """Refuse stored data whose format version this release does not read."""
    if found != supported:
        advice = " It was written by a newer release: upgrade." if isinstance(found, int) and found > supported else ""
        raise InputError(f"{source} has format version {found}, and this embodied-sac reads {supported}.{advice}")


def in_a_line(error: BaseException) -> str:
    """An error in a user's code, and where it was raised."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"
