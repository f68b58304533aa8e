"""The batch of trials that train.py steps, and which worlds fill it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from rover.system.errors import RoverError
from rover.training import drain
from rover.training.drain import View
from rover.training.fusion import fused
from rover.training.reward import State
from rover.training.settings import Settings
from rover.trials import worlds
from rover.trials.runner import HOLD, TrialRunner
from rover.trials.simulator import Combined, Floats, Integers, Simulator, Spec

if TYPE_CHECKING:
    from rover.training.curriculum import Curriculum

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
    have_drain: bool = False  # whether their sensors give the battery, and what `drain.py` reads
    on_gpu: bool = False  # the embedded one plays there, and the contest's only judges

    @property
    def name(self) -> str:
        """Of the one that chooses the export."""
        return "contest" if self.open_contest else "embedded"

    @property
    def mixed(self) -> bool:
        return bool(self.open_contest) and self.embedded

    @property
    def view(self) -> View:
        shows_drain = self.have_drain and set(drain.SENSORS).isdisjoint(self.hidden_sensors)
        return View(self.hidden_sensors, shows_drain)

    @property
    def contest_alone(self) -> "Simulators":
        return replace(self, embedded=False, on_gpu=False)

    def __str__(self) -> str:
        names = "contest and embedded" if self.mixed else self.name
        return names + " (on the GPU)" * self.on_gpu


class Envs(TrialRunner):
    """`slots` trials on each of `cores`, or on the GPU, played whole, in segments.

    `step` is the runner's.
    """

    _count = fused(TrialRunner._count)

    def __init__(
        self,
        simulators: Simulators,
        slots: int,
        cores: int,
        settings: Settings,
        random: np.random.Generator,
        progress: float,
        device: torch.device | str = "cpu",
    ) -> None:
        self._settings, self._random, self._simulators = settings, random, simulators
        self.view, self._contest_slots = simulators.view, 0
        if simulators.open_contest and not simulators.on_gpu:
            # These cannot change hands, so they are the least that the mix ever asks for.
            known = max(least_known_share(settings), FEWEST_CONTEST_SLOTS)
            share = known if simulators.embedded else 1
            self._contest_slots = min(slots, math.ceil(round(share * slots, 6)))
        self._core_slots = slots
        self._embedded: list[Curriculum] = []
        each = [self._open(device) for _ in range(1 if simulators.on_gpu else cores)]
        super().__init__(Combined(each, threads=True) if len(each) > 1 else each[0])
        self._hidden = torch.as_tensor(simulators.hidden_sensors, dtype=torch.long, device=device)
        self.reward_state = State(*(self.x * 0 for _ in State._fields))
        self.metrics: dict[str, float] = {}  # of the latest trials on the embedded simulator
        self._segments = self.spec.trial_ticks // (HOLD * settings.segment)
        # First trials are dropped early, each after its own number of segments, so that from then
        # on every rollout holds every part of a trial.
        offsets = np.arange(self.slots) + random.integers(self._segments)
        self._segments_left = 1 + offsets % self._segments
        self._start(np.arange(self.slots), progress)

    def start_due_trials(self, progress: float) -> tuple[Floats, Integers]:
        """Call after each segment. Returns the scores and attempts of the trials just completed."""
        self._segments_left -= 1
        due = np.flatnonzero(self._segments_left == 0)
        self._segments_left[due] = self._segments
        for core, embedded in enumerate(self._embedded):
            own = due[due // self._core_slots == core] % self._core_slots - self._contest_slots
            self.metrics = embedded.end_trials(own[own >= 0])
        over = self.numpy(self.trial_over)
        completed = self.numpy(self.scores)[over], self.numpy(self.attempts)[over]
        self._start(due, progress)
        return completed

    def adapt(self, sensors: Tensor, obs: Tensor) -> Tensor:
        """Normalised `sensors`, with the battery's drain, and without those that are hidden."""
        if self.view.shows_drain:
            drain.show(sensors, obs)
        return sensors.index_fill_(1, self._hidden, 0.0)

    def sample_sensors(self) -> Tensor:
        """Raw observations, [n, obs_dim], from slots spread over the batch."""
        stride = math.ceil(self.slots / SENSOR_SAMPLE)
        chosen = self._random.choice(self.slots, math.ceil(self.slots / stride), replace=False)
        return torch.as_tensor(self.obs[self.array(chosen)])

    def _start(self, slots: Integers, progress: float) -> None:
        shares, known = pool_shares(self._settings, progress), self._settings.split
        taken = self._contest_slots / self._core_slots
        shares[known] = max(shares[known] - taken, 1e-9)
        for embedded in self._embedded:
            embedded.share_out(shares)
        chosen = self.array(slots)
        for remembered in self.reward_state:
            remembered[chosen] = 0
        self.start_trials(worlds.draw(worlds.TRAINING, self._random, len(slots)), slots)

    def _open(self, device: torch.device | str) -> Simulator:
        parts, simulators = [], self._simulators
        if simulators.open_contest and self._contest_slots:
            parts.append(simulators.open_contest(self._contest_slots))
        if slots := self._core_slots - self._contest_slots:
            from rover.training.curriculum import Curriculum  # needs numba, which may be absent

            pools = list(pool_shares(self._settings, 0.0))
            where = device if simulators.on_gpu else None
            self._embedded.append(
                Curriculum(pools, slots, self._settings.seed, self._random, where)
            )
            parts.append(self._embedded[-1].simulator)
        return Combined(parts) if len(parts) > 1 else parts[0]
