"""Keeps everything about each decision of one trial, for a replay."""

from dataclasses import dataclass

from rover.report.trace import Course, Failure, explained
from rover.sim.core import EmbeddedSimulator
from rover.sim.display.readout import HazardProbe
from rover.sim.display.scene import Moment
from rover.trials.runner import TrialRunner
from rover.trials.scoring import PolicyDriver
from rover.trials.simulator import Floats, Integers
from rover.weights import Policy


@dataclass(frozen=True)
class Decision:
    before: Moment
    biome: str
    hazards: dict[str, float]  # on the decision's first tick
    sensors: Floats  # as the policy was given them, before its normaliser
    probabilities: Floats
    value: float  # in the critic's own normalised units
    after: Moment  # its `word` is the action taken; after a failure, the rover has respawned
    failure: Failure | None
    is_last: bool


def play_world(policy: Policy, simulator: EmbeddedSimulator, world: int) -> list[Decision]:
    runner, driver = TrialRunner(simulator), PolicyDriver(policy)
    seen: list[tuple[Moment, Floats]] = []

    def look_and_drive(runner: TrialRunner) -> Integers:
        seen.append((Moment.of(runner, 0), runner.obs[0].copy()))
        return driver(runner)

    trial, probe, course = [], HazardProbe(simulator), None
    for _, failures in explained(runner, look_and_drive, [world]):
        (before, sensors), after = seen.pop(), Moment.of(runner, 0)
        course = course or Course.of(simulator, 0)
        decision = Decision(
            before,
            course.zone_at(before.rover["x"]).biome,
            probe(before.rover, before.world, after.word),
            sensors,
            driver.logits[0].softmax(0).numpy(),
            float(driver.values[0]),
            after,
            failures.get(0),
            bool(runner.trial_over[0]),
        )
        trial.append(decision)
    return trial
