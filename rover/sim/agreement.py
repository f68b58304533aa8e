"""Whether another simulator behaves like the embedded one, judged through the shared interface."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rover import worlds
from rover.scoring import decisions
from rover.sim.core import EmbeddedSimulator
from rover.sim.drivers import SCRIPTS
from rover.simulator import Simulator
from rover.trials import Actions, TrialRunner

TRIALS = 256
WHIM = 0.15  # the share of random macros, which bring every sensor into play
# Both are about five times what chance gives at this number of trials.
SCORE_TOLERANCE = 0.2  # of the mean
SENSOR_TOLERANCE = 0.25  # of a standard deviation


@dataclass(frozen=True)
class Profile:
    score: float
    sensor_means: NDArray[np.float64]
    sensor_spreads: NDArray[np.float64]


def profile(simulator: Simulator, seed: int) -> Profile:
    """What an erratic `best` script meets in one trial per slot."""
    random, moments = np.random.default_rng(seed), []

    def erratic(runner: TrialRunner) -> Actions:
        obs = runner.obs.astype(np.float64)
        moments.append((obs.mean(axis=0), np.square(obs).mean(axis=0)))
        whims = random.integers(len(simulator.macros), size=runner.slots)
        return np.where(random.random(runner.slots) < WHIM, whims, SCRIPTS["best"](runner.obs))

    runner = TrialRunner(simulator)
    for _ in decisions(runner, erratic, worlds.draw(worlds.TRAINING, seed, runner.slots)):
        pass
    mean, square = np.mean(moments, axis=0)
    return Profile(float(runner.scores.mean()), mean, np.sqrt(np.maximum(square - mean**2, 0)))


def disagreement(open_other: Callable[[int], Simulator]) -> str | None:
    """The first difference found, or None."""
    other, embedded = open_other(TRIALS), EmbeddedSimulator(TRIALS)
    for name in ("obs_dim", "macros", "x_scale", "trial_ticks"):
        if getattr(other, name) != getattr(embedded, name):
            return f"its {name} is {getattr(other, name)}, and ours {getattr(embedded, name)}"
    theirs, ours = profile(other, 0), profile(embedded, 1)
    if not abs(theirs.score - ours.score) <= SCORE_TOLERANCE * ours.score:
        return f"a script scores {theirs.score:.0f} m on it, and {ours.score:.0f} m on ours"
    spreads = np.maximum(theirs.sensor_spreads, ours.sensor_spreads) + 1e-6
    gaps = np.abs(theirs.sensor_means - ours.sensor_means) / spreads
    if not gaps.max() <= SENSOR_TOLERANCE:
        return f"the mean of sensor {gaps.argmax()} differs by {gaps.max():.2f} deviations"
    return None
