"""The batch of trials that train.py steps, and which worlds fill it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from rover import worlds
from rover.courses import Courses
from rover.errors import RoverError
from rover.simulator import Combined, Floats, Integers, Simulator, Spec
from rover.training.settings import Settings
from rover.trials import HOLD, TrialRunner

if TYPE_CHECKING:
    from rover.sim.core import EmbeddedSimulator

FEWEST_CONTEST_SLOTS = 0.1  # as a share
SENSOR_SAMPLE = 256  # observations for the normaliser, per worker and rollout


def pool_shares(settings: Settings, progress: float) -> dict[str, float]:
    """`settings.world_mix`, checked, and scaled to add up to 1."""
    mix = {settings.split: 0.0} | settings.world_mix(progress)
    if not (min(mix.values()) >= 0 and 0 < sum(mix.values()) < math.inf):
        raise RoverError(f"world_mix must give weights of 0 or more, and not all 0: {mix}")
    if mix.keys() != {settings.split, *settings.world_mix(0.0)}:
        raise RoverError(f"world_mix must name the same pools throughout, if only with 0: {mix}")
    return {pool: weight / sum(mix.values()) for pool, weight in mix.items()}


def least_known_share(settings: Settings) -> float:
    """The smallest share that the contest's own biomes have at any point of the run."""
    return min(pool_shares(settings, step / 100)[settings.split] for step in range(101))


@dataclass(frozen=True)
class Simulators:
    """What a run plays on: the contest's simulator, the embedded one, or both."""

    spec: Spec
    open_contest: Callable[[int], Simulator] | None = None
    embedded: bool = True
    hidden_sensors: tuple[int, ...] = ()  # those on which the two disagree

    @property
    def name(self) -> str:
        """Of the one that chooses the export."""
        return "contest" if self.open_contest else "embedded"

    @property
    def mixed(self) -> bool:
        return bool(self.open_contest) and self.embedded

    def opener(self, split: str) -> Callable[[int], Simulator]:
        return self.open_contest or Courses("embedded", split).open

    def __str__(self) -> str:
        return "contest and embedded" if self.mixed else self.name


class Envs(TrialRunner):
    """`slots` trials on each of `cores`, played whole, in segments. `step` is the runner's."""

    def __init__(
        self,
        simulators: Simulators,
        slots: int,
        cores: int,
        settings: Settings,
        random: np.random.Generator,
        progress: float,
    ) -> None:
        self._settings, self._random = settings, random
        self.hidden_sensors = np.array(simulators.hidden_sensors, np.int64)
        # The contest's slots cannot change hands, so they are the least that the mix ever asks for.
        known = max(least_known_share(settings), FEWEST_CONTEST_SLOTS)
        contest_share = bool(simulators.open_contest) * (known if simulators.embedded else 1)
        self._contest_slots = min(slots, math.ceil(round(contest_share * slots, 6)))
        self._contest_share = self._contest_slots / slots
        self._embedded: list[EmbeddedSimulator] = []
        self._pools = list(pool_shares(settings, 0.0))
        each_core = [self._open(simulators, slots) for _ in range(cores)]
        super().__init__(Combined(each_core, threads=True) if cores > 1 else each_core[0])
        self._segments = self.spec.trial_ticks // (HOLD * settings.segment)
        # First trials are dropped early, each after its own number of segments, so that from then
        # on every rollout holds every part of a trial.
        offsets = np.arange(self.slots) + random.integers(self._segments)
        self._segments_left = 1 + offsets % self._segments
        self._start(np.arange(self.slots), progress)

    def start_due_trials(self, progress: float) -> tuple[Floats, Integers]:
        """Call after each segment. Returns the scores and attempts of the trials just completed."""
        completed = self.scores[self.trial_over], self.attempts[self.trial_over]
        self._segments_left -= 1
        due = np.flatnonzero(self._segments_left == 0)
        self._segments_left[due] = self._segments
        self._start(due, progress)
        return completed

    def sample_sensors(self) -> Tensor:
        """Raw observations, [n, obs_dim], from slots spread over the batch."""
        stride = math.ceil(self.slots / SENSOR_SAMPLE)
        return torch.tensor(self.obs[self._random.permutation(self.slots)[::stride]])

    def _start(self, slots: Integers, progress: float) -> None:
        shares, known = pool_shares(self._settings, progress), self._settings.split
        shares[known] = max(shares[known] - self._contest_share, 1e-9)
        for simulator in self._embedded:
            simulator.shares = np.array([shares.get(pool, 0.0) for pool in self._pools])
        self.start_trials(worlds.draw(worlds.TRAINING, self._random, len(slots)), slots)

    def _open(self, simulators: Simulators, slots: int) -> Simulator:
        parts = []
        if simulators.open_contest:
            parts.append(simulators.open_contest(self._contest_slots))
        if slots > self._contest_slots:
            from rover.sim.core import EmbeddedSimulator  # needs numba, which may be absent
            from rover.sim.splits import training_pool

            pools = map(training_pool, self._pools)
            embedded = EmbeddedSimulator(slots - self._contest_slots, *pools)
            self._embedded.append(embedded)
            parts.append(embedded)
        return Combined(parts) if len(parts) > 1 else parts[0]
