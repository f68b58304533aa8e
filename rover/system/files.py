"""Files: checked before the work, and written whole for a reader or a kill at any moment."""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rover import rules
from rover.system.errors import RoverError

LOCK_SECONDS = 2.0  # long enough for a killed command's children to go


def policy_file(path: Path) -> Path:
    """The weights file at `path`, or in the run's folder `path`. It must exist."""
    file = path / rules.POLICY_NAME if path.is_dir() else path
    if not file.is_file():
        cause = "not a file" if file.exists() else "no such file"
        raise RoverError(f"{file}: {cause}; expected a weights file such as {rules.POLICY_NAME}")
    return file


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


def require_writable(path: Path, *suffixes: str) -> None:
    """Find out before any long work that `path` can be written, and is the right kind of file."""
    if path.is_dir() or path.suffix.lower() not in suffixes:
        raise RoverError(f"--output must name a {' or '.join(suffixes)} file, not {path}")
    require_writable_folder(path.parent)


def require_writable_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise RoverError(f"cannot write to the folder {folder}: {cause}") from error


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Create `folder`, prove that it can be written, and keep other commands out of it."""
    require_writable_folder(folder)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # a file system without locks must not stop the work
            _lock(descriptor, folder)
        yield
    finally:
        os.close(descriptor)


def _lock(descriptor: int, folder: Path) -> None:
    give_up = time.monotonic() + LOCK_SECONDS
    while time.monotonic() < give_up:
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.05)
    raise RoverError(f"another run is training in {folder}: wait for it, or give another --output")
