"""Gives a share of the training slots to invented biomes, which only the embedded simulator has."""

import logging
import time
from collections.abc import Callable
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from rover.processes import Helper
from rover.simulator import Courses, Simulator
from rover.training.job import Job

log = logging.getLogger(__name__)
SHORTEST_BUDGET = 120.0  # s; in less, the check of the contest's simulator costs too much
CHECK_SECONDS = 60.0


class Mixed:
    """Two simulators that agree, as one. `first` has the lower slots."""

    def __init__(self, first: Simulator, second: Simulator) -> None:
        self._first, self._second = first, second
        self.name, self.slots = first.name, first.slots + second.slots
        self.obs_dim, self.macros = first.obs_dim, first.macros
        self.x_scale, self.trial_ticks = first.x_scale, first.trial_ticks

    def step(
        self,
        words: NDArray[np.int32],
        obs: NDArray[np.float32],
        reward: NDArray[np.float32],
        terminated: NDArray[np.uint8],
        truncated: NDArray[np.uint8],
    ) -> None:
        border = self._first.slots
        for part, rows in ((self._first, slice(border)), (self._second, slice(border, None))):
            part.step(words[rows], obs[rows], reward[rows], terminated[rows], truncated[rows])

    def reset_at(self, slot: int, seed: int, trial_start: bool, obs: NDArray[np.float32]) -> None:
        if slot < self._first.slots:
            self._first.reset_at(slot, seed, trial_start, obs)
        else:
            self._second.reset_at(slot - self._first.slots, seed, trial_start, obs)


def open_for_training(job: Job, slots: int) -> Simulator:
    invented = int(job.settings.invented * slots)
    if not invented:
        return job.open_simulator(slots)
    return Mixed(
        job.open_simulator(slots - invented), Courses("embedded", "invented").open(invented)
    )


def may_mix(job: Job) -> bool:
    """Whether embedded worlds may join this job's. Nothing in here can fail the run."""
    if job.settings.simulator == "embedded" or not job.settings.invented:
        return True
    if job.settings.seconds < SHORTEST_BUDGET:
        objection: str | None = "the budget is too short to compare it with the embedded one"
    else:
        objection = _ask_in_a_child(job)
    if objection:
        log.warning("Training on the contest's simulator alone, since %s.", objection)
    else:
        log.info(
            "The simulators agree, so %.0f%% of slots play invented biomes.",
            100 * job.settings.invented,
        )
    return not objection


def _ask_in_a_child(job: Job) -> str | None:
    """There, numba can crash or hang without harm."""
    give_up = time.monotonic() + min(CHECK_SECONDS, job.settings.seconds / 4)
    try:
        with closing(Helper(lambda: job.open_simulator, forked=True)) as child:
            child.ask(_compare)
            while not child.has_answer(0.1):
                if job.pulse.stop or time.monotonic() > give_up:
                    return "comparing it with the embedded one was cut short"
            return child.answer()
    except (EOFError, OSError):
        return "the embedded one crashed"


def _compare(open_contest: Callable[[int], Simulator]) -> str | None:
    try:
        from rover.sim.agreement import disagreement

        return disagreement(open_contest)
    except Exception as error:
        return f"the embedded one does not run here ({error!r})"
