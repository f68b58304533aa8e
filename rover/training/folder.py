"""The output folder: claiming it for one run, and keeping what earlier runs left."""

import fcntl
import itertools
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rover import rules
from rover.errors import RoverError
from rover.files import require_writable_folder
from rover.training.checkpoint import checkpoint_path
from rover.training.journal import METRICS_NAME

log = logging.getLogger(__name__)
LOCK_SECONDS = 2.0  # long enough for a killed run's workers to go


@contextmanager
def claimed(output: Path) -> Iterator[None]:
    """Create `output`, prove that it can be written, and keep other runs out of it."""
    require_writable_folder(output)
    descriptor = os.open(output, os.O_RDONLY)
    try:
        # A file system without locks must not stop the run.
        with suppress(OSError):
            _lock(descriptor, output)
        yield
    finally:
        os.close(descriptor)


def _lock(descriptor: int, output: Path) -> None:
    give_up = time.monotonic() + LOCK_SECONDS
    while time.monotonic() < give_up:
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.05)
    raise RoverError(f"another run is training in {output}: wait for it, or give another --output")


def set_aside(output: Path) -> None:
    """Keep an earlier run's files in `output/earlier/N`.

    Its policy also stays in place until the new run's first export replaces it.
    """
    policy, checkpoint = output / rules.POLICY_NAME, checkpoint_path(output)
    if checkpoint.parent != output and checkpoint.exists():
        checkpoint.replace(checkpoint.with_name(f"earlier-{checkpoint.name}"))
    found = [path for path in (policy, output / METRICS_NAME, checkpoint) if path.exists()]
    if not found:
        return
    numbered = (output / "earlier" / str(number) for number in itertools.count(1))
    archive = next(folder for folder in numbered if not folder.exists())
    archive.mkdir(parents=True)
    for path in found:
        path.rename(archive / path.name)
        if path == policy:
            with suppress(OSError):
                os.link(archive / path.name, policy)
    log.info("Moved an earlier run's files to %s", archive)
