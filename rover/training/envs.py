"""The batch of trials that train.py steps, and which worlds fill it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rover import worlds
from rover.courses import Courses
from rover.simulator import Combined, Floats, Integers, Simulator, Spec
from rover.training.settings import Settings
from rover.trials import HOLD, TrialRunner

FEWEST_CONTEST_SLOTS = 0.1  # as a share
SENSOR_SAMPLE = 256  # observations for the normaliser, per worker and rollout


def world_mix(settings: Settings, progress: float) -> dict[str, float]:
    """The weight of each pool of biomes among the trials that start at `progress` (0 to 1).

    It must name the same pools throughout a run.
    """
    rest = max(0.0, 1 - sum(settings.mix.values()))
    known, invented = rest * (1 - settings.invented), rest * settings.invented
    return {settings.split: known, "invented": invented, **settings.mix}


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

    def opener(self, split: str) -> Callable[[int], Simulator]:
        return self.open_contest or Courses("embedded", split).open

    def __str__(self) -> str:
        return "contest and embedded" if self.open_contest and self.embedded else self.name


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
        shares = np.array([self._shares(share) for share in np.linspace(0, 1, 21)])
        known = max(shares[:, self._known].min(), FEWEST_CONTEST_SLOTS)
        contest_share = bool(simulators.open_contest) * (known if simulators.embedded else 1)
        self._contest_slots = min(slots, math.ceil(round(contest_share * slots, 6)))
        self._contest_share = self._contest_slots / slots
        self._embedded: list[Simulator] = []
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
        shares = self._shares(progress)
        shares[self._known] = max(shares[self._known] - self._contest_share, 1e-9)
        for simulator in self._embedded:
            simulator.shares = shares  # type: ignore[attr-defined]
        self.start_trials(worlds.draw(worlds.TRAINING, self._random, len(slots)), slots)

    @property
    def _known(self) -> int:
        return list(world_mix(self._settings, 0.0)).index(self._settings.split)

    def _shares(self, progress: float) -> Floats:
        mix = world_mix(self._settings, progress)
        weights = np.array(list(mix.values()), np.float32)
        if not (np.isfinite(weights).all() and weights.min() >= 0 < weights.sum()):
            raise ValueError(f"the mix of worlds needs weights of 0 or more, not all 0: {mix}")
        return weights / weights.sum()

    def _open(self, simulators: Simulators, slots: int) -> Simulator:
        parts = []
        if simulators.open_contest:
            parts.append(simulators.open_contest(self._contest_slots))
        if slots > self._contest_slots:
            from rover.sim.core import EmbeddedSimulator  # needs numba, which may be absent
            from rover.sim.splits import pool_of

            pools = map(pool_of, world_mix(self._settings, 0.0))
            parts.append(EmbeddedSimulator(slots - self._contest_slots, *pools))
            self._embedded.append(parts[-1])
        return Combined(parts) if len(parts) > 1 else parts[0]
