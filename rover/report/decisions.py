"""Keeps everything about each decision of one trial, for a replay."""

from dataclasses import dataclass

from rover.report.trace import Course, Failure, explained
from rover.scoring import PolicyDriver
from rover.sim.core import EmbeddedSimulator
from rover.sim.scene import Moment
from rover.simulator import Floats, Integers
from rover.trials import TrialRunner
from rover.weights import Policy


@dataclass(frozen=True)
class Decision:
    before: Moment
    biome: str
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

    trial = []
    for _, failures in explained(runner, look_and_drive, [world]):
        before, sensors = seen.pop()
        decision = Decision(
            before,
            Course.of(simulator, 0).biome_at(before.rover["x"]),
            sensors,
            driver.logits[0].softmax(0).numpy(),
            float(driver.values[0]),
            Moment.of(runner, 0),
            failures.get(0),
            bool(runner.trial_over[0]),
        )
        trial.append(decision)
    return trial
