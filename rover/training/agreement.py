"""Whether the embedded simulator is like enough to the contest's for training to mix the two."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rover import worlds
from rover.courses import Courses
from rover.errors import RoverError
from rover.scoring import decisions
from rover.simulator import Integers, Simulator
from rover.statistics import Estimate
from rover.trials import TrialRunner

TRIALS = 256
WHIM = 0.15  # the share of random macros, which bring every sensor into play
SCORE_TOLERANCE = 0.1  # of the mean, beyond three standard errors
SENSOR_TOLERANCE = 0.25  # of a standard deviation, which is five times what chance gives
MOST_HIDDEN = 8  # sensors


class Disagreement(RoverError):
    """The two simulators differ by more than a few sensors."""


@dataclass(frozen=True)
class Profile:
    scores: NDArray[np.float64]
    sensor_means: NDArray[np.float64]
    sensor_stds: NDArray[np.float64]


@np.errstate(invalid="ignore")
def profile(simulator: Simulator, seed: int) -> Profile:
    """What an erratic `best` script meets in one trial per slot."""
    from rover.sim.drivers import SCRIPTS  # needs numba, which may be absent

    random, moments = np.random.default_rng(seed), []

    def erratic(runner: TrialRunner) -> Integers:
        obs = runner.obs.astype(np.float64)
        moments.append((obs.mean(axis=0), np.square(obs).mean(axis=0)))
        whims = random.integers(runner.spec.action_dim, size=runner.slots)
        return np.where(random.random(runner.slots) < WHIM, whims, SCRIPTS["best"](runner.obs))

    runner = TrialRunner(simulator)
    for _ in decisions(runner, erratic, worlds.draw(worlds.TRAINING, seed, runner.slots)):
        pass
    mean, square = np.mean(moments, axis=0)
    return Profile(runner.scores.astype(np.float64), mean, np.sqrt((square - mean**2).clip(0)))


def scores_differ(theirs: NDArray[np.float64], ours: NDArray[np.float64]) -> str | None:
    """How one driver's scores on the contest's simulator and on ours differ, if they do."""
    error = np.hypot(Estimate.of(theirs).error or 0.0, Estimate.of(ours).error or 0.0)
    if abs(theirs.mean() - ours.mean()) > SCORE_TOLERANCE * ours.mean() + 3 * error:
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
    stds = np.maximum(theirs.sensor_stds, ours.sensor_stds) + 1e-6
    alike = np.abs(theirs.sensor_means - ours.sensor_means) / stds <= SENSOR_TOLERANCE
    differing = tuple(np.flatnonzero(~alike).tolist())
    if len(differing) > MOST_HIDDEN or 0 in differing:  # 0 is X
        raise Disagreement(f"the means of the sensors {list(differing)} differ")
    return differing
