"""Errors that the user can act on, and how commands show them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class RoverError(Exception):
    """A problem with the user's input or machine. The message names the cause."""


@contextmanager
def clear_errors() -> Iterator[None]:
    """Turn a `RoverError` or a failed file operation into one line and a non-zero exit."""
    try:
        yield
    except (RoverError, OSError) as error:
        sys.exit(f"error: {error}")
