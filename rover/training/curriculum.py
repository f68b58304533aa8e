"""Spends the trials on those invented biomes that the policy only sometimes gets through."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rover.sim import compose
from rover.sim.biome import Biome
from rover.sim.biomes.splits import training_pool
from rover.sim.core import EmbeddedSimulator, Pools
from rover.sim.gpu.device import DeviceSimulator
from rover.sim.physics.state import Ending
from rover.trials.simulator import Integers

FEWEST_BIOMES, SLOTS_PER_BIOME = 1024, 4  # so a GPU, with its far longer training, gets more
MEMORY = 24  # trials for each biome, over which the evidence about it fades
EASY_WEIGHT = 0.1  # of a biome that is always passed, where one that is passed half the time has 1
LEAST_WEIGHT = 0.03


@cache
def repertoire(seed: int, size: int) -> tuple[Biome, ...]:
    return tuple(islice(compose.stream(seed), size))


class Curriculum:
    """An embedded simulator for training, on the CPU or on `device`, and the biomes that it plays.

    Of the `pools`, only `invented` is weighted. `seed` decides what it holds.
    """

    def __init__(
        self,
        pools: Sequence[str],
        slots: int,
        seed: int,
        random: np.random.Generator,
        device: torch.device | str | None = None,
    ) -> None:
        self._fixed, self._random = [name for name in pools if name != "invented"], random
        self.invented = repertoire(seed, max(FEWEST_BIOMES, slots // SLOTS_PER_BIOME))
        self._pools = Pools(*map(training_pool, self._fixed), self.invented)
        self._first = len(self._pools.biomes) - len(self.invented)
        self._exits, self._failures = np.zeros((2, len(self.invented)))
        self.simulator: Any = (
            DeviceSimulator(slots, self._pools, device)
            if device
            else EmbeddedSimulator(slots, self._pools)
        )

    def share_out(self, shares: Mapping[str, float]) -> None:
        self._pools.shares = np.array([shares.get(name, 0) for name in (*self._fixed, "invented")])

    def end_trials(self, slots: Integers) -> dict[str, float]:
        """Take in how the trials in `slots` went, before others begin. Returns what to log."""
        zones, size = self.simulator.zones(slots), len(self.invented)
        places = zones["biome"] - self._first
        ours = places >= 0
        kept = math.exp(-ours.any(1).sum() / (MEMORY * size))
        for totals, name in ((self._exits, "exits"), (self._failures, "failures")):
            totals *= kept
            totals += np.bincount(places[ours], zones[name][ours].clip(0, 2), size)
        edges = self.weights().cumsum()
        lots = (np.arange(size) + self._random.random()) / size * edges[-1]
        self._pools.members[-size:] = self._first + edges.searchsorted(lots)
        endings = np.bincount(zones["cause"].ravel(), zones["failures"].ravel(), len(Ending))
        return {"invented_pass_rate": self.pass_rates().mean()} | {
            f"endings_{cause.name.lower()}": endings[cause] / len(slots)
            for cause in Ending
            if Ending.FINISH < cause < Ending.TIME and len(slots)
        }

    def pass_rates(self) -> NDArray[np.float64]:
        """The share of entries into a zone of each biome that leave it. At first it is a half."""
        return (self._exits + 0.5) / (self._exits + self._failures + 1)

    def weights(self) -> NDArray[np.float64]:
        passed = self.pass_rates()
        return 4 * passed * (1 - passed) + EASY_WEIGHT * passed + LEAST_WEIGHT
