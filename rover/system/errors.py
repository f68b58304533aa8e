"""Errors that the user can act on, and how commands show them."""

import difflib
import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class RoverError(Exception):
    """A problem with the user's input or machine. The message names the cause."""


def require_between(flag: str, value: float | None, low: float, high: float = math.inf) -> None:
    """Refuse a flag's value outside [low, high], NaN and infinity included. None is allowed."""
    if value is not None and not (low <= value <= high and value != math.inf):
        allowed = (
            f"a finite number of at least {low}" if high == math.inf else f"from {low} to {high}"
        )
        raise RoverError(f"--{flag.replace('_', '-')} must be {allowed}, not {value}")


def nearest(word: str, choices: Iterable[str]) -> str:
    """The choice most like a mistyped `word`."""
    return difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=0)[0]


@contextmanager
def clear_errors() -> Iterator[None]:
    """Turn a `RoverError` or a failed file operation into one line and a non-zero exit."""
    try:
        yield
    except (RoverError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def require_device(device: str, *others: str) -> None:
    kind, _, index = device.partition(":")
    if device not in (*others, "cuda") and not (kind == "cuda" and index.isdecimal()):
        raise RoverError(f"--device must be {', '.join(others)}, cuda or cuda:N, not {device!r}")
