"""The output folder: writing its recipe, and keeping what earlier runs left."""

import itertools
import logging
import os
import shutil

from rover.run.checkpoint import Kept
from rover.run.job import LATEST_NAME, Job
from rover.run.logger import METRICS_NAME, TENSORBOARD_NAME, WriteErrors
from rover.run.recipe import RECIPE_NAME
from rover.system.files import staged

log = logging.getLogger(__name__)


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
