"""Whether the embedded simulator is like enough to the contest's for training to mix the two."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rover.system.errors import RoverError
from rover.training import drain
from rover.trials import worlds
from rover.trials.courses import Courses
from rover.trials.runner import TrialRunner
from rover.trials.scoring import decisions
from rover.trials.simulator import Integers, Simulator
from rover.trials.statistics import Estimate

Scores = NDArray[np.float64]
TRIALS = 256
WHIM = 0.15  # the share of random macros, which bring every sensor into play
SCORE_TOLERANCE = 0.1  # of the mean, beyond three standard errors
# A sensor differs if one of its statistics does by its tolerance, and by so many standard errors
# on top. The first two tolerances are shares of the larger spread.
MEAN_TOLERANCE, SPREAD_TOLERANCE, CORRELATION_TOLERANCE = 0.25, 0.3, 0.25
GROUPS, ERRORS = 16, 3
LEAST_STD = 1e-6
DRAIN_RANGE = (-1.0, 3.0)  # battery per second; beyond it lie the hull's bounces
MOST_HIDDEN = 8  # sensors


class Disagreement(RoverError):
    """The two simulators differ by more than a few sensors."""


@dataclass(frozen=True)
class Profile:
    """Scores, and moments for each of `GROUPS` of trials. After the sensors comes the drain."""

    scores: Scores
    means: NDArray[np.float64]  # [groups, 2 * columns], of the values and then of their changes
    squares: NDArray[np.float64]
    products: NDArray[np.float64]  # [groups, columns, 2 * columns]

    @property
    def sensor_means(self) -> NDArray[np.float64]:
        return self.means.mean(axis=0)[: self.products.shape[1] - 1]

    def statistics(self, groups: Any) -> tuple[NDArray[np.float64], ...]:
        """Each column's mean and spread, and its correlation with each value and each change."""
        mean, square, product = (
            moment[groups].mean(axis=0) for moment in (self.means, self.squares, self.products)
        )
        std, own = np.sqrt((square - mean**2).clip(0)) + LEAST_STD, slice(len(product))
        correlation = (product - np.outer(mean[own], mean)) / np.outer(std[own], std)
        return mean[own], std[own], correlation

    def estimates(self) -> list[tuple[NDArray[np.float64], NDArray[np.float64]]]:
        """Each of `statistics` and its standard error, by the jackknife."""
        partial = zip(*(self.statistics(keep) for keep in ~np.eye(GROUPS, dtype=bool)), strict=True)
        errors = [np.std(values, axis=0) * np.sqrt(GROUPS - 1) for values in partial]
        return list(zip(self.statistics(slice(None)), errors, strict=True))


@np.errstate(invalid="ignore", over="ignore")
def profile(simulator: Simulator, seed: int) -> Profile:
    """What an erratic `best` script meets in one trial per slot."""
    from rover.sim.drivers import SCRIPTS  # needs numba, which may be absent

    random, runner = np.random.default_rng(seed), TrialRunner(simulator)

    def erratic(runner: TrialRunner) -> Integers:
        whims = random.integers(runner.spec.action_dim, size=runner.slots)
        return np.where(random.random(runner.slots) < WHIM, whims, SCRIPTS["best"](runner.obs))

    def columns() -> NDArray[np.float64]:
        values = np.column_stack((runner.obs, drain.read(runner.obs).clip(*DRAIN_RANGE)))
        return values.astype(np.float64).reshape(GROUPS, -1, values.shape[1])

    sums: list[Any] = [0.0, 0.0, 0.0]
    before, count = columns(), 0
    for _ in decisions(runner, erratic, worlds.draw(worlds.TRAINING, seed, runner.slots)):
        now = columns()
        changes = np.where(runner.attempt_start.reshape(GROUPS, -1, 1), 0.0, now - before)
        both = np.concatenate((now, changes), axis=2)
        for index, moment in enumerate((both.sum(1), np.square(both).sum(1), now.mT @ both)):
            sums[index] += moment
        before, count = now, count + now.shape[1]
    return Profile(runner.scores.astype(np.float64), *(total / count for total in sums))


def scores_differ(theirs: Scores, ours: Scores, tolerance: float = SCORE_TOLERANCE) -> str | None:
    """How one driver's scores on the contest's simulator and on ours differ, if they do."""
    error = np.hypot(Estimate.of(theirs).error or 0.0, Estimate.of(ours).error or 0.0)
    if abs(theirs.mean() - ours.mean()) > tolerance * ours.mean() + 3 * error:
        return f"scores {theirs.mean():.0f} m on it, and {ours.mean():.0f} m on ours"
    return None


@np.errstate(invalid="ignore")
def differing_sensors(open_contest: Callable[[int], Simulator]) -> tuple[int, ...]:
    """The few sensors to hide from the policy. Raises `Disagreement` if that would not do."""
    contest, embedded = open_contest(TRIALS), Courses("embedded").open(TRIALS)
    for name, value in vars(contest.spec).items():
        if value != getattr(embedded.spec, name):
            raise Disagreement(f"its {name} is {value}, and ours {getattr(embedded.spec, name)}")
    theirs, ours = profile(contest, 0), profile(embedded, 1)
    if difference := scores_differ(theirs.scores, ours.scores):
        raise Disagreement(f"a script {difference}")
    differing = _differing(theirs, ours)
    if len(differing) > MOST_HIDDEN or 0 in differing:  # 0 is X
        raise Disagreement(f"the sensors {list(differing)} differ")
    return differing


def _differing(theirs: Profile, ours: Profile) -> tuple[int, ...]:
    """A drain that differs counts as the spare sensor that would show it."""
    pairs = list(zip(theirs.estimates(), ours.estimates(), strict=True))
    std = np.maximum(pairs[1][0][0], pairs[1][1][0])
    tolerances: tuple[Any, ...] = (
        MEAN_TOLERANCE * std,
        SPREAD_TOLERANCE * std,
        CORRELATION_TOLERANCE,
    )
    mean, spread, relations = (
        np.nan_to_num(abs(one - other) - tolerance - ERRORS * np.hypot(error, other_error), nan=1.0)
        for ((one, error), (other, other_error)), tolerance in zip(pairs, tolerances, strict=True)
    )
    # A wrong relation has two ends. The one to blame is the one that has the most of them.
    excess = relations.clip(0).reshape(len(std), 2, -1).sum(axis=1)
    excess, differs = excess + excess.T, (mean > 0) | (spread > 0)
    while (blame := excess[:, ~differs].sum(axis=1) * ~differs).any():
        differs[blame.argmax()] = True
    differs[drain.SPARE] |= differs[-1]
    return tuple(np.flatnonzero(differs[:-1]).tolist())
