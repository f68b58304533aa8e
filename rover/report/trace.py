"""Records trials decision by decision, for the report to explain."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rover import rules
from rover.courses import Courses
from rover.scoring import PolicyDriver, decisions
from rover.sim.core import EmbeddedSimulator
from rover.sim.state import Ending
from rover.simulator import Floats, Simulator
from rover.trials import TrialRunner
from rover.weights import Policy

DECISION_SECONDS = rules.TICKS_PER_DECISION / rules.TICKS_PER_SECOND
UNKNOWN_CAUSE = "ended"  # the contest's simulator does not say why


@dataclass(frozen=True)
class Zone:
    biome: str
    start: float
    end: float


@dataclass(frozen=True)
class Failure:
    seconds: float
    x: float
    cause: str
    biome: str | None

    def __str__(self) -> str:
        place = f" in {self.biome}" if self.biome else ""
        return f"{self.cause} at {self.x:.0f} m{place}, after {self.seconds:.0f} s"


@dataclass(frozen=True)
class Trial:
    world: int
    score: float
    x: Floats  # after each decision, before any respawn
    progress: Floats
    failures: list[Failure]
    zones: list[Zone]  # empty on the contest's simulator

    @property
    def zone_indices(self) -> NDArray[np.intp]:
        """Which zone each decision ended in."""
        return np.searchsorted([zone.end for zone in self.zones], self.x)


def zones_of(simulator: Simulator, slot: int) -> list[Zone]:
    if not isinstance(simulator, EmbeddedSimulator):
        return []
    return [
        Zone(simulator.biomes[zone["biome"]].name, float(zone["start"]), float(zone["end"]))
        for zone in simulator.worlds["zones"][slot]
    ]


def failure_in(runner: TrialRunner, slot: int, x: float) -> Failure:
    """Describe the attempt that has just ended in `slot`."""
    simulator, seconds = runner.simulator, runner.ticks[slot] / rules.TICKS_PER_SECOND
    if not isinstance(simulator, EmbeddedSimulator):
        return Failure(seconds, x, UNKNOWN_CAUSE, None)
    ending = Ending(simulator.rovers["ending"][slot] or simulator.last_endings[slot])
    cause = "empty battery" if ending == Ending.BATTERY else ending.name.lower().replace("_", " ")
    biome = next(zone.biome for zone in zones_of(simulator, slot) if x < zone.end)
    return Failure(seconds, x, cause, biome)


def record(policy: Policy, courses: Courses, worlds: Sequence[int]) -> list[Trial]:
    runner = TrialRunner(courses.open(len(worlds)))
    failures: list[list[Failure]] = [[] for _ in worlds]
    steps = []
    for outcome in decisions(runner, PolicyDriver(policy), worlds):
        steps.append((outcome.x, outcome.progress))
        for slot in np.flatnonzero(outcome.failed).tolist():
            failures[slot].append(failure_in(runner, slot, float(outcome.x[slot])))
    x, progress = np.array(steps).transpose(1, 2, 0)
    return [
        Trial(
            world,
            float(score),
            x[slot],
            progress[slot],
            failures[slot],
            zones_of(runner.simulator, slot),
        )
        for slot, (world, score) in enumerate(zip(worlds, runner.scores, strict=True))
    ]
