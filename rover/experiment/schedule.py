"""Trains and scores whatever an experiment still lacks, several runs at a time."""

import json
import logging
import math
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from rover.experiment.plan import IDENTITY_NAME, Plan, Variant, outdated
from rover.experiment.runs import Run
from rover.system.errors import RoverError
from rover.system.files import claimed, staged
from rover.system.processes import POLL_SECONDS, Child, isolated, start

log = logging.getLogger(__name__)
SCORERS = 2  # each fills the cores, but only once it has loaded torch


def carry_out(plan: Plan) -> dict[Path, str]:
    """Returns why each run that failed did, by its folder."""
    # Seed by seed, so that a drift in the machine's speed touches every variant alike.
    runs = [Run(plan, variant, seed) for seed in plan.options.seeds for variant in plan.variants]
    untrained = [run for run in runs if not run.result()]
    for run in untrained:
        if run.variant.kept:
            raise RoverError(f"{run.variant.folder} has no finished run with the seed {run.seed}")
    with claimed(plan.options.output):
        for variant in plan.variants:
            _open_folder(variant)
        counts = len(runs) - len(untrained), len(untrained)
        log.info("Runs kept: %d. To train: %d, up to %d at once.", *counts, plan.at_once)
        if untrained and plan.options.seconds:  # or the first run would pay for it
            isolated(_compile_kernels, math.inf)
        failures = _each(plan, Run.train, "trained", untrained, plan.at_once)
        unscored = [run for run in runs if run.result() and not all(map(run.scores, plan.shares))]
        return failures | _each(plan, Run.score, "scored", unscored, min(plan.at_once, SCORERS))


def _compile_kernels() -> None:
    from rover.sim.core import compile_kernels

    compile_kernels()


def _open_folder(variant: Variant) -> None:
    if variant.kept:
        return
    if not variant.folder.exists() and (earlier := next(outdated(variant), None)):
        log.info(
            "%s is trained anew, after changes to %s. To compare with its earlier runs, add %s",
            variant.name,
            earlier[1],
            shlex.quote(f"before=@{earlier[0]}"),
        )
    variant.folder.mkdir(exist_ok=True)
    with staged(variant.folder / IDENTITY_NAME) as draft:
        draft.write_text(json.dumps(variant.identity, indent=2))


def _each(
    plan: Plan, work: Callable[[Run], None], done: str, runs: Sequence[Run], at_once: int
) -> dict[Path, str]:
    """However this ends, the runs are killed: each has a checkpoint from seconds before.

    An edit ends it too, long before a run that loaded the edited code can have saved anything.
    """
    waiting, failures = list(runs), {}
    running: dict[Child[object], Run] = {}
    with ExitStack() as exits:
        while waiting or running:
            plan.sources.require_unchanged()
            while waiting and len(running) < at_once:
                run = waiting.pop(0)
                running[exits.enter_context(closing(start(partial(work, run))))] = run
            time.sleep(4 * POLL_SECONDS)
            for child in [child for child in running if child.has_answer()]:
                run, outcome = running.pop(child), done
                try:
                    child.answer()
                except RoverError as error:
                    failures[run.folder], outcome = str(error), f"failed: {error}"
                child.close()
                count = len(runs) - len(waiting) - len(running)
                log.info("[%d/%d] %s: %s", count, len(runs), run, outcome)
    return failures
