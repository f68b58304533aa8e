"""Scripted drivers without memory: baselines, and probes of a simulator's fidelity.

Each maps raw observations [slots, 148] to indices into edition 12's macros.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rover.rules import MACROS, Control
from rover.sim.physics.engine import TOP_GEAR, TOP_SPEED
from rover.sim.physics.sensors import Sensor

Observations = NDArray[np.float32]
Actions = NDArray[np.int64]
GAS, UPSHIFT = MACROS.index(Control.GAS), MACROS.index(Control.GAS | Control.SHIFT_UP)
DOWNSHIFT = MACROS.index(Control.CLUTCH | Control.SHIFT_DOWN)
DRIVE_MODE = MACROS.index(Control.DRIVE_MODE)


def _tilted(word: int, tilt: NDArray[np.int64]) -> Actions:
    """`word` plain where `tilt` is 0, nose-up where it is 1 and nose-down where it is 2."""
    extras = (0, Control.NOSE_UP, Control.NOSE_DOWN)
    return np.array([MACROS.index(word | extra) for extra in extras])[tilt]


@dataclass(frozen=True)
class Geared:
    """Drives on both wheels, shifts by speed, restarts after a stall and keeps the nose level."""

    top_gear: int
    downshift_below: float  # share of the gear's top speed
    lean_limit: float = np.inf
    lean_lookahead: float = 0.0  # weight of the pitch rate
    minds_power: bool = False  # stows the panel and warms the engine

    def __call__(self, obs: Observations) -> Actions:
        gear = np.rint(TOP_GEAR * obs[:, Sensor.GEAR]).astype(int)
        pace = 20 * obs[:, Sensor.VX] / TOP_SPEED[gear]
        lean = obs[:, Sensor.PITCH] + self.lean_lookahead * obs[:, Sensor.PITCH_RATE]
        tilt = (lean < -self.lean_limit) + 2 * (lean > self.lean_limit)
        stopped = obs[:, Sensor.ENGINE_STOPPED] > 0
        cold = 120 * obs[:, Sensor.TEMPERATURE] < 60
        conditions, choices = zip(
            (self.minds_power & (obs[:, Sensor.CHARGING] > 0), MACROS.index(Control.PANEL)),
            (obs[:, Sensor.DRIVE_MODE] < 0.75, DRIVE_MODE),
            (stopped & (gear > 0), DOWNSHIFT),
            (stopped & (obs[:, Sensor.TOO_COLD] > 0), MACROS.index(Control.HEATER)),
            (stopped, MACROS.index(Control.IGNITION)),
            (gear == 0, UPSHIFT),
            ((gear > 1) & (pace < self.downshift_below), DOWNSHIFT),
            ((gear < self.top_gear) & (pace > 0.6), _tilted(MACROS[UPSHIFT], tilt)),
            (self.minds_power & cold, _tilted(Control.GAS | Control.HEATER, tilt)),
            strict=True,
        )
        return np.select(conditions, choices, _tilted(Control.GAS, tilt))


SCRIPTS: dict[str, Callable[[Observations], Actions]] = {
    "gas": lambda obs: np.full(len(obs), GAS),
    "gas_upshift": lambda obs: np.full(len(obs), UPSHIFT),
    "awd_gas": lambda obs: np.where(obs[:, Sensor.DRIVE_MODE] < 0.75, DRIVE_MODE, GAS),
    "geared": Geared(4, 0.4),
    "geared_tilt": Geared(4, 0.4, lean_limit=0.2),
    "best": Geared(6, 0.33, lean_limit=0.1, lean_lookahead=4.0, minds_power=True),
}
