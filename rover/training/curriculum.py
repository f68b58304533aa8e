"""Keeps new biomes coming, and spends the trials on those that the policy only sometimes passes."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rover.sim import compose
from rover.sim.core import EmbeddedSimulator, Pools
from rover.sim.device import DeviceSimulator
from rover.sim.splits import training_pool
from rover.simulator import Integers

ROOM = 4096  # biomes
FIRST = 256
TRIALS_PER_BIOME = 64  # after which another is drawn, in place of the oldest
MEMORY = 24  # trials for each biome, over which the evidence about it fades
ZONE_METRES = 50.0
EASY_WEIGHT = 0.1  # of a biome that is always passed, where one that is passed half the time has 1
LEAST_WEIGHT = 0.01


class Curriculum:
    """An embedded simulator for training, on the CPU or on `device`, and the biomes that it plays.

    The pool `invented` is a stream of new ones. The other `pools` are fixed.
    """

    def __init__(
        self,
        pools: Sequence[str],
        slots: int,
        random: np.random.Generator,
        device: torch.device | str | None = None,
    ) -> None:
        self._fixed = [name for name in pools if name != "invented"]
        self._pools = Pools(*map(training_pool, self._fixed), room=ROOM)
        self._random, self._stream = random, compose.stream(int(random.integers(2**63)))
        self._driven, self._failures = np.zeros((2, ROOM))
        self._written, self._trials = 0, 0.0
        # So many are replaced while a trial lasts. None is drawn once its turn is that near.
        self._retired = min(math.ceil(slots / TRIALS_PER_BIOME) + 2, ROOM // 2)
        self._renew()
        self._weigh()
        self.simulator: Any = (
            DeviceSimulator(slots, self._pools, device)
            if device
            else EmbeddedSimulator(slots, self._pools)
        )

    def share_out(self, shares: Mapping[str, float]) -> None:
        self._pools.shares = np.array([shares.get(name, 0) for name in (*self._fixed, "invented")])

    def end_trials(self, slots: Integers) -> None:
        """Take in how the trials in `slots` went, before others take their place."""
        trials = len(slots) * self._pools.shares[-1] / self._pools.shares.sum()
        self._trials += trials
        self._renew()  # first, while a GPU is still playing
        zones = self.simulator.zones(slots)
        places = zones["biome"] - self._pools.first_place
        ours = (places >= 0) & np.isfinite(zones["driven"])
        kept = math.exp(-trials / (MEMORY * min(self._written, ROOM)))
        for totals, name in ((self._driven, "driven"), (self._failures, "failures")):
            totals *= kept
            totals += np.bincount(places[ours], zones[name][ours].clip(0, 1e3), ROOM)
        self._weigh()

    def pass_rates(self) -> NDArray[np.float64]:
        """The chance of crossing a zone of each biome. With no evidence, it is a half."""
        return np.exp(-(self._failures + math.log(2)) / (self._driven / ZONE_METRES + 1))

    def _renew(self) -> None:
        while count := FIRST + int(self._trials / TRIALS_PER_BIOME) - self._written:
            first = self._written % ROOM
            biomes = list(itertools.islice(self._stream, min(count, ROOM - first)))
            self._pools.put(first, biomes)
            self._driven[first : first + count] = self._failures[first : first + count] = 0
            self._written += len(biomes)

    def _weigh(self) -> None:
        passed = self.pass_rates()
        weights = 4 * passed * (1 - passed) + EASY_WEIGHT * passed + LEAST_WEIGHT
        weights[self._written :] = 0
        weights[(self._written + np.arange(self._retired)) % ROOM] = 0
        edges = weights.cumsum()
        lots = (np.arange(ROOM) + self._random.random()) / ROOM * edges[-1]
        self._pools.members[-ROOM:] = self._pools.first_place + edges.searchsorted(lots)
