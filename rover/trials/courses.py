"""Choosing a simulator, and opening it on a split."""

from dataclasses import dataclass
from typing import Literal, cast

from rover.system.errors import RoverError
from rover.trials import contest
from rover.trials.simulator import Simulator

SimulatorName = Literal["contest", "embedded"]


@dataclass(frozen=True)
class Courses:
    """A simulator, and which of its biomes the courses hold (ours are in `rover/sim/biomes/`)."""

    simulator: SimulatorName
    split: str = "train"
    device: str = "cpu"  # the embedded simulator's

    def open(self, slots: int) -> Simulator:
        if self.simulator == "contest":
            return contest.ContestSimulator(slots, self.split)
        try:
            from rover.sim.biomes.splits import pool_of
            from rover.sim.core import EmbeddedSimulator, Pools
        except ImportError as error:
            raise RoverError(f"the embedded simulator needs numba: {error}") from error
        pools = Pools(pool_of(self.split))
        if self.device == "cpu":
            return EmbeddedSimulator(slots, pools)
        from rover.sim.gpu.device import DeviceSimulator  # loads torch

        return cast(Simulator, DeviceSimulator(slots, pools, self.device))


def choose_simulator(requested: SimulatorName | None) -> SimulatorName:
    """Ours stands in only where none of the contest's packages is installed."""
    return requested or ("contest" if contest.installed_packages() else "embedded")
