"""The one interface that both simulators offer, and the choice between them."""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from rover import contest
from rover.errors import RoverError

SimulatorName = Literal["contest", "embedded"]
Fold = Literal["fold-a", "fold-b", "fold-c"]
Split = Literal["train", "unseen", Fold]


class Simulator(Protocol):
    """A batch of rovers. Nothing resets by itself, and a step moves every slot."""

    name: str
    slots: int
    obs_dim: int
    macros: tuple[int, ...]  # the control word of each action
    x_scale: float  # metres per unit of observation slot 0
    trial_ticks: int

    def step(
        self,
        words: NDArray[np.int32],
        obs: NDArray[np.float32],
        reward: NDArray[np.float32],
        terminated: NDArray[np.uint8],
        truncated: NDArray[np.uint8],
    ) -> None:
        """One tick, written into the given C-contiguous buffers."""

    def reset_at(self, slot: int, seed: int, trial_start: bool, obs: NDArray[np.float32]) -> None:
        """Start an attempt. With `trial_start`, also draw new zones and restart the clock."""


@dataclass(frozen=True)
class Courses:
    """A simulator, and which of its biomes the courses hold (`rover/sim/splits.py` lists ours)."""

    simulator: SimulatorName
    split: str = "train"

    def open(self, slots: int) -> Simulator:
        if self.simulator == "contest":
            return contest.ContestSimulator(slots, self.split)
        try:
            from rover.sim.core import EmbeddedSimulator
            from rover.sim.splits import pool_of
        except ImportError as error:
            raise RoverError(f"the embedded simulator needs numba: {error}") from error
        return EmbeddedSimulator(slots, pool_of(self.split))


def choose_simulator(requested: SimulatorName | None) -> SimulatorName:
    """Ours stands in only where none of the contest's packages is installed."""
    return requested or ("contest" if contest.installed_packages() else "embedded")
