"""Which worlds a score or a report is on."""

import logging
from pathlib import Path

from rover.run import measure
from rover.trials.courses import Courses, SimulatorName, choose_simulator
from rover.trials.simulator import Spec

log = logging.getLogger(__name__)


def choose_courses(
    split: str | None, simulator: SimulatorName | None, files: list[Path], device: str = "cpu"
) -> tuple[dict[Courses, float], Spec]:
    """`split` alone, or else the measure's, with their weights."""
    first = Courses(choose_simulator(simulator), "train" if split is None else split, device)
    spec = first.open(1).spec
    if split is not None:
        return {first: 1.0}, spec
    if spec != Spec():
        log.warning("Playing the known biomes alone: the embedded simulator is another edition.")
        return {first: 1.0}, spec
    shares = measure.shares(measure.mix_of(*files)).items()
    return {measure.courses(name, first.simulator, device): w for name, w in shares}, spec
