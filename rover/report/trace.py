"""Records trials decision by decision, for the report to explain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rover import rules
from rover.courses import Courses
from rover.scoring import Driver, PolicyDriver, decisions
from rover.sim.body import HALF_LENGTH
from rover.sim.core import EmbeddedSimulator
from rover.sim.state import Ending
from rover.simulator import Floats, Simulator
from rover.trials import Outcome, TrialRunner
from rover.weights import Policy

DECISION_SECONDS = rules.TICKS_PER_DECISION / rules.TICKS_PER_SECOND
UNKNOWN_CAUSE = "ended"  # the contest's simulator does not say why
CRASHES = (Ending.BAD_LANDING, Ending.ROLLOVER, Ending.FALL)
LANDING = 5.0  # m past a gap's far edge, within which a crash belongs to the jump


@dataclass(frozen=True)
class Zone:
    biome: str
    start: float
    end: float


@dataclass(frozen=True)
class Gap:
    """Wherever a part of the rover is over a gap or its ramp, which may lie in the zone before."""

    zone: int
    start: float
    end: float


@dataclass(frozen=True)
class Course:
    """Empty on the contest's simulator."""

    zones: list[Zone]
    gaps: list[Gap]

    @classmethod
    def of(cls, simulator: Simulator, slot: int) -> "Course":
        if not isinstance(simulator, EmbeddedSimulator):
            return cls([], [])
        world = simulator.worlds[slot]
        zones = world["zones"][["biome", "start", "end"]].tolist()
        gaps = world["gaps"][["zone", "start", "width", "ramp_length"]][: world["gap_count"]]
        return cls(
            [Zone(simulator.biomes[biome].name, start, end) for biome, start, end in zones],
            [
                Gap(zone, edge - ramp - HALF_LENGTH, edge + width + HALF_LENGTH)
                for zone, edge, width, ramp in gaps.tolist()
            ],
        )

    def zone_indices(self, x: ArrayLike) -> NDArray[np.intp]:
        """The zone to which each place is charged: its gap's, or else the one that holds it."""
        places = np.atleast_1d(x)
        indices = np.searchsorted([zone.end for zone in self.zones], places, side="right")
        for gap in self.gaps:
            indices[(gap.start <= places) & (places <= gap.end)] = gap.zone
        return indices

    def biome_at(self, x: float) -> str:
        return self.zones[self.zone_indices(x)[0]].biome

    def failure(self, ending: Ending, seconds: float, x: float, farthest: float) -> "Failure":
        """`farthest` is the attempt's: a rover that fails on a ramp often rolls back off it."""
        name = ending.name.lower().replace("_", " ")
        cause = "empty battery" if ending == Ending.BATTERY else name
        beyond = LANDING - HALF_LENGTH if ending in CRASHES else 0.0
        for gap in self.gaps:
            if gap.start <= farthest <= gap.end + beyond:
                return Failure(seconds, x, cause, self.zones[gap.zone].biome, at_gap=True)
        return Failure(seconds, x, cause, self.biome_at(x))


@dataclass(frozen=True)
class Failure:
    seconds: float
    x: float
    cause: str
    biome: str | None
    at_gap: bool = False

    def __str__(self) -> str:
        place = f" in {self.biome}" if self.biome else ""
        gap = ", at a gap" if self.at_gap else ""
        return f"{self.cause} at {self.x:.0f} m{gap}{place}, after {self.seconds:.0f} s"


@dataclass(frozen=True)
class Trial:
    world: int
    score: float
    x: Floats  # after each decision, before any respawn
    progress: Floats
    failures: list[Failure]
    course: Course


def explained(
    runner: TrialRunner, driver: Driver, worlds: Sequence[int]
) -> Iterator[tuple[Outcome, dict[int, Failure]]]:
    """Each decision's outcome, and by slot the attempts that it ended early."""
    farthest = np.zeros(len(worlds))
    for outcome in decisions(runner, driver, worlds):
        np.maximum(farthest, outcome.x, out=farthest)
        failures = {
            slot: _failure_in(runner, slot, float(outcome.x[slot]), farthest[slot])
            for slot in np.flatnonzero(outcome.failed).tolist()
        }
        farthest[runner.attempt_start] = 0.0
        yield outcome, failures


def _failure_in(runner: TrialRunner, slot: int, x: float, farthest: float) -> Failure:
    simulator, seconds = runner.simulator, runner.ticks[slot] / rules.TICKS_PER_SECOND
    if not isinstance(simulator, EmbeddedSimulator):
        return Failure(seconds, x, UNKNOWN_CAUSE, None)
    ending = Ending(simulator.rovers["ending"][slot] or simulator.last_endings[slot])
    return Course.of(simulator, slot).failure(ending, seconds, x, farthest)


def record(policy: Policy, courses: Courses, worlds: Sequence[int]) -> list[Trial]:
    runner = TrialRunner(courses.open(len(worlds)))
    failures: list[list[Failure]] = [[] for _ in worlds]
    steps = []
    for outcome, failed in explained(runner, PolicyDriver(policy), worlds):
        steps.append((outcome.x, outcome.progress))
        for slot, failure in failed.items():
            failures[slot].append(failure)
    x, progress = np.array(steps).transpose(1, 2, 0)
    return [
        Trial(
            world,
            float(score),
            x[slot],
            progress[slot],
            failures[slot],
            Course.of(runner.simulator, slot),
        )
        for slot, (world, score) in enumerate(zip(worlds, runner.scores, strict=True))
    ]
