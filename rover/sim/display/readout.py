"""What the tools read from a simulator: actions, endings, the engine, and hazards at work."""

import copy
from itertools import compress

import numpy as np

from rover import rules
from rover.sim.biome import ACTS, Biome
from rover.sim.core import EmbeddedSimulator
from rover.sim.formula import MAX_VALUES, Signal
from rover.sim.physics.engine import COLDEST_START
from rover.sim.physics.kernel import Record
from rover.sim.physics.state import Ending

_OUTPUTS = [(part, field) for part, fields in ACTS.items() for field in fields]
# Fields of `Effect`, such as `push` and `wheel_drag`.
HAZARDS = tuple("wheel_" * (part == "on_wheels") + field for part, field in _OUTPUTS)


def macro_name(word: int) -> str:
    names = [str(control.name).lower().replace("_", " ") for control in rules.Control(word)]
    return " + ".join(names) or "coast"


def cause(simulator: EmbeddedSimulator, slot: int) -> str:
    """Why the slot's attempt has just ended, even if it has respawned."""
    ending = Ending(simulator.rovers["ending"][slot] or simulator.last_endings[slot])
    return "empty battery" if ending == Ending.BATTERY else ending.name.lower().replace("_", " ")


def engine_state(rover: Record) -> str:
    if rover["running"]:
        return "running"
    if rover["overheated"]:
        return "overheated"
    return "too cold to start" if rover["temperature"] < COLDEST_START else "stopped"


def hazards_of(biome: Biome) -> list[str]:
    """Those of `HAZARDS` that it has."""
    has = (any(getattr(one, field) for one in getattr(biome, part)) for part, field in _OUTPUTS)
    return list(compress(HAZARDS, has))


class HazardProbe:
    """Plays one tick on a copy, whose formulas write past the signals, where nothing is cleared."""

    def __init__(self, simulator: EmbeddedSimulator) -> None:
        pools = copy.copy(simulator.pools)
        biomes, effects, rows, _ = pools.catalogue
        rows, signals = rows.copy(), np.zeros(MAX_VALUES + len(_OUTPUTS))
        parts = np.full(len(rows), "", object)
        for part in ACTS:
            for first, stop in biomes[part].tolist():
                for span in effects["rows"][first:stop].tolist():
                    parts[slice(*span)] = part
        for place, (part, field) in enumerate(_OUTPUTS, MAX_VALUES):
            rows["target"][(parts == part) & (rows["target"] == Signal[field.upper()])] = place
        pools.catalogue = pools.catalogue._replace(rows=rows, signals=signals)
        self._copy, self._obs = EmbeddedSimulator(1, pools), np.zeros((1, rules.OBS_DIM), "f4")

    def __call__(self, rover: Record, world: Record, word: int) -> dict[str, float]:
        """`HAZARDS` on the next tick under `word`. A wheel's is the mean of those on the ground."""
        sums = self._copy.pools.catalogue.signals[MAX_VALUES:]
        self._copy.rovers[0], self._copy.worlds[0], sums[:] = rover, world, 0.0
        self._copy.hold(np.array([[word]]), self._obs)
        grounded = sum(self._copy.rovers[0][wheel]["load"] > 0 for wheel in ("front", "rear"))
        sums[-len(ACTS["on_wheels"]) :] /= max(grounded, 1)
        return dict(zip(HAZARDS, sums.tolist(), strict=True))
