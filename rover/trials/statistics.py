"""Means, and how far they can be trusted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from rover.rules import FINISH_X

MOST_SEEDS = 1000
# Metres. Most seeds lie within about 3 of their mean, but an occasional one lands 30 lower, and a
# few seeds that happen to hold none of those look surer than they are.
LEAST_SEED_STD = 6.0
POWER_ERRORS = 0.84  # a normal draw is below this four times in five


def possible(low: float, high: float, base: float) -> tuple[float, float]:
    """An interval of the gain over a mean score of `base`, cut to what a score can be."""
    return max(low, -base), min(high, FINISH_X - base)


@dataclass(frozen=True)
class Estimate:
    """A mean and its standard error, which is unknown for a single sample."""

    mean: float
    error: float | None
    count: int

    @classmethod
    def of(cls, samples: ArrayLike) -> "Estimate":
        values = np.asarray(samples, np.float64)
        error = float(values.std(ddof=1) / math.sqrt(values.size)) if values.size > 1 else None
        return cls(float(values.mean()), error, values.size)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% confidence interval, from Student's t. Show a user its `possible` part."""
        from scipy.special import stdtrit  # the platform's image need not have SciPy

        if self.error is None:
            return None
        reach = self.error * float(stdtrit(self.count - 1, 0.975))
        return self.mean - reach, self.mean + reach

    def __format__(self, spec: str) -> str:
        error = "" if self.error is None else f" ± {self.error:{spec.lstrip('+')}}"
        return f"{self.mean:{spec}}{error}"


@dataclass(frozen=True)
class Comparison:
    """One recipe's mean score minus another's, where both seeds and worlds are random draws.

    The interval is Banerjee's: each source of error gets the t of its own sample size. Welch's
    estimates the degrees of freedom from the data, and is too narrow on a few unlike seeds. Runs
    are not paired by seed, since they soon diverge.
    """

    difference: float
    base: Estimate  # over seeds
    other: Estimate
    worlds: Estimate  # what the draw of worlds, which all runs share, adds to the error
    risk: float  # the chance that the interval misses

    @classmethod
    def of(cls, base: ArrayLike, other: ArrayLike, comparisons: int = 1) -> "Comparison":
        """From scores [seeds, worlds]. So many `comparisons` all hold together with 95%."""
        tables = [np.asarray(scores, np.float64) for scores in (base, other)]
        worlds = Estimate.of(tables[1].mean(0) - tables[0].mean(0))
        if worlds.error and min(map(len, tables)) > 1:
            # One run's luck on one world is already in the spread between seeds.
            luck = sum(
                (table - table.mean(1, keepdims=True)).var(0, ddof=1).mean() / len(table)
                for table in tables
            )
            variance = max(0.0, worlds.error**2 - luck / (worlds.count - 1))
            worlds = replace(worlds, error=math.sqrt(variance))
        first, second = (Estimate.of(table.mean(1)) for table in tables)
        return cls(second.mean - first.mean, first, second, worlds, 0.05 / comparisons)

    @property
    def interval(self) -> tuple[float, float] | None:
        """None with one seed or one world, which show no spread."""
        if None in (self.base.error, self.other.error, self.worlds.error):
            return None
        reach = self._reach((self.base, self.other), self.worlds)
        return possible(self.difference - reach, self.difference + reach, self.base.mean)

    @property
    def verdict(self) -> Literal["better", "worse", "cannot tell"]:
        low, high = self.interval or (0.0, 0.0)
        return "better" if low > 0 else "worse" if high < 0 else "cannot tell"

    def seeds_needed(self, worlds_too: bool = True) -> int | None:
        """Seeds a side that would show a true difference of this size four times in five.

        None if `MOST_SEEDS` would not. Without `worlds_too`, there are taken to be endless worlds.
        """
        if self.interval is None:
            return None
        worlds = self.worlds if worlds_too else replace(self.worlds, error=0.0)
        for seeds in range(min(self.base.count, self.other.count) + 1, MOST_SEEDS + 1):
            sides = [
                Estimate(side.mean, (side.error or 0.0) * math.sqrt(side.count / seeds), seeds)
                for side in (self.base, self.other)
            ]
            error = math.hypot(*(part.error or 0.0 for part in (*sides, worlds)))
            if self._reach(sides, worlds) + POWER_ERRORS * error < abs(self.difference):
                return seeds
        return None

    def _reach(self, sides: Sequence[Estimate], worlds: Estimate) -> float:
        from scipy.special import ndtri, stdtrit

        def own(part: Estimate) -> float:
            return (part.error or 0.0) * stdtrit(part.count - 1, 1 - self.risk / 2)

        least = LEAST_SEED_STD * math.sqrt(sum(1 / side.count for side in sides))
        seeds = max(math.hypot(*map(own, sides)), least * ndtri(1 - self.risk / 2))
        return math.hypot(seeds, own(worlds))
