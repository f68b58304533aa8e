"""Replacing a file so that a reader, or a kill at any moment, finds it whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a path beside `path` to write. If the block succeeds, it takes `path`'s place."""
    draft = path.with_name(f".staged-{path.name}")
    try:
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
