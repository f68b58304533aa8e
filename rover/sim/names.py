"""What the tools call actions and endings."""

import numpy as np

from rover import rules
from rover.sim.core import EmbeddedSimulator
from rover.sim.state import Ending
from rover.simulator import Integers

_RENAMED = {Ending.NONE: "", Ending.BATTERY: "empty battery"}
CAUSES = {ending: _RENAMED.get(ending, ending.name.lower().replace("_", " ")) for ending in Ending}


def macro_name(word: int) -> str:
    names = [str(control.name).lower().replace("_", " ") for control in rules.Control(word)]
    return " + ".join(names) or "coast"


def latest_endings(simulator: EmbeddedSimulator) -> Integers:
    """Each slot's `Ending`, whether or not its rover has respawned since."""
    present = simulator.rovers["ending"]
    return np.where(present, present, simulator.last_endings)
