"""The output folder: claiming it for one run, and keeping what earlier runs left."""

import fcntl
import itertools
import logging
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rover.run.checkpoint import Kept
from rover.run.job import LATEST_NAME, Job
from rover.run.logger import METRICS_NAME, TENSORBOARD_NAME, WriteErrors
from rover.run.recipe import RECIPE_NAME
from rover.system.errors import RoverError
from rover.system.files import require_writable_folder, staged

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


def take_over(job: Job, errors: WriteErrors) -> None:
    """Once there is training to record: keep an earlier run's files, and write the recipe."""
    if not job.status.owns_folder:
        with errors.reported(job.settings.output / "earlier"):
            if not job.settings.resume:
                _set_aside(job)
        job.status.owns_folder = True
        write_recipe(job, errors)


def write_recipe(job: Job, errors: WriteErrors) -> None:
    with errors.reported(path := job.settings.output / RECIPE_NAME), staged(path) as draft:
        draft.write_text(job.start.recipe_text, "utf-8", "replace")


def _set_aside(job: Job) -> None:
    """Move them to `output/earlier/N`. The policy also stays until a proven one replaces it."""
    output, policy, checkpoint = job.settings.output, job.policy_path, job.checkpoint_path
    if checkpoint.parent != output and checkpoint.exists():
        checkpoint.replace(checkpoint.with_name(f"earlier-{checkpoint.name}"))
    names = (LATEST_NAME, METRICS_NAME, TENSORBOARD_NAME, RECIPE_NAME)
    paths = [checkpoint, *(output / name for name in names)]
    found = [path for path in paths if path.exists()]
    has_policy = job.status.kept == Kept.EARLIER and policy.exists()
    if not found and not has_policy:
        return
    numbered = (output / "earlier" / str(number) for number in itertools.count(1))
    archive = next(folder for folder in numbered if not folder.exists())
    archive.mkdir(parents=True)
    for path in found:
        path.rename(archive / path.name)
    if has_policy:
        try:
            os.link(policy, archive / policy.name)
        except OSError:  # a file system without links
            shutil.copy(policy, archive)
    log.info("Moved an earlier run's files to %s", archive)
