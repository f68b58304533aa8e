"""What "better" means: one weighted mean over the known biomes, new ones and the user's pools."""

import logging
import tomllib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rover.run.recipe import RECIPE_NAME
from rover.trials.courses import Courses, SimulatorName
from rover.trials.statistics import Estimate
from rover.trials.worlds import OPEN

log = logging.getLogger(__name__)
NEW_WORTH = 2.0  # metres on known biomes that a metre on new ones is worth
MOST_KNOWN_LOSS = 0.05  # the share of the best score on known biomes that other gains may cost
# New biomes. Reports and verdicts take the frozen ones, so those never choose an export.
NEW_TO_REPORT, NEW_TO_EXPORT = "screen", "invented"


def shares(
    mix: Mapping[str, float], new: str = NEW_TO_REPORT, known: str = "train"
) -> dict[str, float]:
    """The weight of each split, known first. A pool of `--mix` has its share of the trials."""
    pools = {name: share for name, share in mix.items() if share}
    total = max(1.0, sum(pools.values()))
    unit = (1 - sum(pools.values()) / total) / (1 + NEW_WORTH)
    return {known: unit, new: NEW_WORTH * unit} | {name: pools[name] / total for name in pools}


def overall(weights: Mapping[str, float], scores: Mapping[str, ArrayLike]) -> NDArray[np.float64]:
    """The measure on each world, from scores [..., worlds] of the same worlds in each split."""
    total = sum(weights[split] * np.asarray(scores[split], np.float64) for split in weights)
    return np.asarray(total) / (sum(weights.values()) or 1.0)


def known_loss(mix: Mapping[str, float], best: ArrayLike, scores: ArrayLike) -> str | None:
    """How `scores` on known worlds fall too far below `best` on the same ones, if they do.

    The more of the trials a user has given to pools, the more may be lost.
    """
    loss, before = Estimate.of(np.subtract(best, scores)), Estimate.of(best).mean
    if (loss.mean - (loss.error or 0.0)) * (1 - sum(mix.values())) > MOST_KNOWN_LOSS * before:
        return f"it scores {loss.mean:.0f} m under the best on known biomes, {before:.0f} m"
    return None


def courses(split: str, simulator: SimulatorName, device: str = "cpu") -> Courses:
    """Where a split of the measure is played: the contest's simulator has only the known biomes."""
    if simulator == "contest" and split == "train":
        return Courses("contest", split)
    return Courses("embedded", split, device)


def joint_mix(*mixes: Mapping[str, float]) -> dict[str, float]:
    """For comparing runs: each pool that any of them mixed in, with its largest share."""
    return {name: max(mix.get(name, 0.0) for mix in mixes) for one in mixes for name in one}


def mix_of(*paths: Path) -> dict[str, float]:
    """The `joint_mix` of the runs in these folders, or that wrote these weights files."""
    mixes = []
    for path in paths:
        recipe = (path if path.is_dir() else path.parent) / RECIPE_NAME
        try:
            mix = tomllib.loads(recipe.read_text("utf-8-sig")).get("mix", {})
            mixes.append({name: float(share) for name, share in mix.items()})
        except FileNotFoundError:
            continue
        except (OSError, ValueError, TypeError, AttributeError) as error:
            log.warning("Leaving out any pools of %s, which cannot be read: %s", recipe, error)
    return playable(joint_mix(*mixes))


def playable(mix: Mapping[str, float]) -> dict[str, float]:
    """Without the pools that are gone. It says so, and also if a frozen split was trained on."""
    if not any(mix.values()):
        return {}
    from rover.sim import custom  # loads numba

    if mix.get(OPEN):
        log.warning("Training plays novel-open, so scores there and on novel mean nothing.")
    for name in (gone := mix.keys() - {*custom.POOLS, OPEN}):
        log.warning("Leaving out the pool %r, which rover/sim/custom.py no longer has.", name)
    return {name: share for name, share in mix.items() if name not in gone}
