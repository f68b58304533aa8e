"""Records trials decision by decision, for the report to explain."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rover import rules
from rover.sim.core import EmbeddedSimulator
from rover.sim.display.readout import cause
from rover.sim.physics.body import HALF_LENGTH
from rover.sim.physics.kernel import Table
from rover.trials.courses import Courses
from rover.trials.runner import Outcome, TrialRunner
from rover.trials.scoring import Driver, PolicyDriver, decisions
from rover.trials.simulator import Floats, Simulator
from rover.weights import Policy

DECISION_SECONDS = rules.TICKS_PER_DECISION / rules.TICKS_PER_SECOND
UNKNOWN_CAUSE = "ended"  # the contest's simulator does not say why
CRASHES = ("bad landing", "rollover", "fall")
LANDING = 5.0  # m past a gap's far edge, within which a crash belongs to the jump
# What a rover is doing: how to read it from `state.ROVER`, and the least difference worth a word.
HABITS: dict[str, tuple[Callable[[Table], Any], float]] = {
    "speed": (itemgetter("vx"), 0.3),
    "gear": (itemgetter("gear"), 0.5),
    "battery": (itemgetter("battery"), 10.0),
    "engine heat": (lambda rovers: rovers["temperature"].clip(-999, 999), 15.0),
    "gas": (lambda rovers: rovers["throttle"] > 0, 0.2),
    "heater": (itemgetter("heating"), 0.2),
    "panel": (itemgetter("immobilised"), 0.2),
    "lidar": (lambda rovers: rovers["scan_ticks"] > 0, 0.2),
    "stalling": (lambda rovers: ~rovers["running"], 0.2),
}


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
        world, names = simulator.worlds[slot], simulator.pools.names
        zones = world["zones"][["biome", "start", "end"]].tolist()
        gaps = world["gaps"][["zone", "start", "width", "ramp_length"]][: world["gap_count"]]
        return cls(
            [Zone(names[biome], start, end) for biome, start, end in zones],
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

    def zone_at(self, x: float) -> Zone:
        return self.zones[self.zone_indices(x)[0]]

    def failure(self, cause: str, seconds: float, x: float, farthest: float) -> "Failure":
        """`farthest` is the attempt's: a rover that fails on a ramp often rolls back off it."""
        beyond = LANDING - HALF_LENGTH if cause in CRASHES else 0.0
        for gap in self.gaps:
            if gap.start <= farthest <= gap.end + beyond:
                return Failure(seconds, x, cause, self.zones[gap.zone], at_gap=True)
        return Failure(seconds, x, cause, self.zone_at(x))


@dataclass(frozen=True)
class Failure:
    seconds: float
    x: float
    cause: str
    zone: Zone | None
    at_gap: bool = False

    def __str__(self) -> str:
        place = f" in {self.zone.biome}" if self.zone else ""
        gap = ", at a gap" if self.at_gap else ""
        return f"{self.cause} at {self.x:.0f} m{gap}{place}, after {self.seconds:.0f} s"


@dataclass(frozen=True)
class Trial:
    world: int
    score: float
    x: Floats  # after each decision, before any respawn
    progress: Floats
    habits: Floats  # [decisions, HABITS], in half precision; after any respawn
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
    return Course.of(simulator, slot).failure(cause(simulator, slot), seconds, x, farthest)


def record(policy: Policy, courses: Courses, worlds: Sequence[int]) -> list[Trial]:
    simulator = courses.open(len(worlds))
    runner, steps, habits = TrialRunner(simulator), [], []
    failures: list[list[Failure]] = [[] for _ in worlds]
    for outcome, failed in explained(runner, PolicyDriver(policy), worlds):
        steps.append((outcome.x, outcome.progress))
        if isinstance(simulator, EmbeddedSimulator):
            habits.append(np.array([read(simulator.rovers) for read, _ in HABITS.values()], "f2"))
        for slot, failure in failed.items():
            failures[slot].append(failure)
    x, progress = np.array(steps).transpose(1, 2, 0)
    by_slot = np.reshape(habits, (-1, len(HABITS), len(worlds))).transpose(2, 0, 1)
    layouts = (Course.of(simulator, slot) for slot in range(len(worlds)))
    return list(map(Trial, worlds, runner.scores.tolist(), x, progress, by_slot, failures, layouts))
