"""Decides whether a candidate deserves to replace the exported policy."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import torch

from rover.run import measure
from rover.run.checks import agreement
from rover.run.checks.agreement import Scores
from rover.run.job import Job
from rover.system.errors import RoverError
from rover.system.shortfalls import shortfalls
from rover.training import distributed
from rover.training.envs import pool_shares
from rover.trials.courses import Courses
from rover.trials.runner import TrialRunner
from rover.trials.scoring import GPU_BATCH, Driver, PolicyDriver, play
from rover.trials.simulator import Integers, Simulator
from rover.trials.statistics import Estimate
from rover.weights import Policy

log = logging.getLogger(__name__)
FEWEST_WORLDS = 128  # over all workers
BATCH_WORLDS = 256  # per core
SCRIPT_SHARE = 0.9  # of the script's score, which a policy that is learning soon passes
# Weaker grip and torque cost a policy 15%, and training on them wins none of that back.
CARRY_OVER_TOLERANCE = 0.25


class Judge:
    """Plays policies on each split of the measure that this run's simulators have."""

    def __init__(self, job: Job, has_time: Callable[[], bool]) -> None:
        self._job, self._has_time, self._split = job, has_time, job.settings.split
        self.mix = job.settings.mix if job.simulators.embedded else {}
        self.shares = {self._split: 1.0}
        if job.simulators.embedded:
            self.shares = measure.shares(self.mix, measure.NEW_TO_EXPORT, self._split)

    def play(self, policies: Sequence[Policy], worlds: list[int]) -> dict[str, Scores]:
        """[policies, worlds] for each split. Past the first two, they play only the known one."""
        scores = {self._split: self._known(policies, worlds)}
        for split in list(self.shares)[1:]:
            scores[split] = self._embedded(policies[:2], worlds, split)
        return scores

    def carry_over(self, policy: Policy, scores: Scores, worlds: list[int]) -> str | None:
        """How `scores` on the contest's simulator differ from the policy's on ours, if they do.

        A trained policy finds differences between the two that a script does not.
        """
        (ours,) = self._embedded([policy], worlds, self._split)
        differ = partial(agreement.scores_differ, ours=ours, tolerance=CARRY_OVER_TOLERANCE)
        if differ(scores):  # unless a passing fault lowered the contest's
            (scores,) = self._known([policy], worlds)
        return differ(scores)

    def trails_script(self, policy: Policy, worlds: list[int], progress: float) -> str | None:
        """By how much `policy` is clearly behind the `best` script, if it is.

        Both play the run's own mix, so a hard one holds both back. They play on the cores, which
        share no fault with the GPU.
        """
        from rover.sim.drivers import SCRIPTS  # needs numba, which may be absent

        drivers = (
            partial(PolicyDriver, policy),
            lambda: lambda runner: SCRIPTS["best"](runner.obs),
        )
        score = partial(play, cores=self._job.cores, has_time=self._has_time)
        own, script = np.hstack(
            [
                [
                    score(driver, Courses("embedded", pool).open, worlds[:count])
                    for driver in drivers
                ]
                for pool, share in pool_shares(self._job.settings, progress).items()
                if (count := round(share * len(worlds)))
            ]
        )
        lead = Estimate.of(SCRIPT_SHARE * script - own)
        if lead.mean > 2 * (lead.error or 0.0):
            return f"its policy scores {own.mean():.0f} m, and a script {script.mean():.0f} m"
        return None

    def _known(self, policies: Sequence[Policy], worlds: list[int]) -> Scores:
        if open_contest := self._job.simulators.open_contest:
            return play_together(policies, open_contest, worlds, self._job.cores, self._has_time)
        return self._embedded(policies, worlds, self._split)

    def _embedded(self, policies: Sequence[Policy], worlds: list[int], split: str) -> Scores:
        job = self._job
        if job.simulators.on_gpu:
            opener = Courses("embedded", split, job.device).open
            size = GPU_BATCH // 2
            return play_together(policies, opener, worlds, 1, self._has_time, size, job.graphs)
        opener = Courses("embedded", split).open
        return play_together(policies, opener, worlds, job.cores, self._has_time)


def play_together(
    policies: Sequence[Policy],
    open_simulator: Callable[[int], Simulator],
    worlds: Sequence[int],
    cores: int,
    has_time: Callable[[], bool],
    batch_worlds: int = BATCH_WORLDS,
    graphs: bool = False,
) -> Scores:
    """Scores [policies, every worker's worlds], or NaN where a simulator failed.

    The policies share each batch, so a simulator that restarts, or time that runs out, harms them
    alike.
    """
    count = len(policies)

    def new_driver() -> Driver:
        drivers = [
            PolicyDriver(policy, rows=slice(index, None, count))
            for index, policy in enumerate(policies)
        ]

        def drive(runner: TrialRunner) -> Integers:
            choices = [torch.as_tensor(driver(runner)) for driver in drivers]
            return runner.array(torch.stack(choices, dim=1).ravel())

        return drive

    batches = cores * math.ceil(len(worlds) / (cores * batch_worlds))
    size = count * math.ceil(len(worlds) / batches)
    score = partial(
        play, new_driver, open_simulator, cores=cores, size=size, graphs=graphs, has_time=has_time
    )
    try:
        scores = score(np.repeat(worlds, count).tolist())
    except RoverError as error:
        log.warning("Could not score the policy: %s", error)
        shortfalls.note("a comparison of policies", error)
        scores = np.full(count * len(worlds), np.nan)
    (everyone,) = distributed.gather(torch.from_numpy(scores))
    return everyone.reshape(-1, count).T.numpy()


def refusal(
    shares: Mapping[str, float], mix: Mapping[str, float], scores: Mapping[str, Scores]
) -> str:
    """Why the candidate may not replace the export, or nothing if it may.

    Each split's rows are the candidate's and the export's. The known split comes first, and its
    last row is the best policy's there.
    """
    known, pairs = next(iter(scores.values())), {split: rows[:2] for split, rows in scores.items()}
    gain = Estimate.of(np.subtract(*measure.overall(shares, pairs)))
    if math.isnan(gain.mean):
        return "the two could not be compared"
    if not _is_clear(gain):
        each = (f"{split} {np.subtract(*pair).mean():+.1f}" for split, pair in pairs.items())
        return f"its gain is {gain:+.1f} m ({', '.join(each)})"
    return measure.known_loss(mix, known[-1], known[0]) or ""


def leads(candidate: Scores, other: Scores) -> bool:
    return _is_clear(Estimate.of(candidate - other))


def _is_clear(gain: Estimate) -> bool:
    return gain.mean > (gain.error or 0.0)
