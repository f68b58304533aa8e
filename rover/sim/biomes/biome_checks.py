"""Finds a user's hazards that can never act, or that blow the physics up.

This takes milliseconds a biome, so it is for `custom.py` and not for those that training invents.
"""

import math

import numpy as np

from rover import rules
from rover.sim.biome import ACTS, LARGEST, Biome, Effect
from rover.sim.core import EmbeddedSimulator
from rover.sim.display.readout import HazardProbe
from rover.sim.formula import Formula, Shape, Shaped, Signal, Value, formula, to_rows
from rover.sim.physics.state import Ending
from rover.sim.physics.tick import SPEED_LIMIT

Bounds = tuple[float, float]
DRIVEN_SPEED = 15.0  # m/s; a rover is faster only if it is pushed
SLOTS, TICKS = 8, 900  # of the test drive
_BOUNDS = {
    "slip brake revs front_drive heater scanning wetness buildup": (0, 1),
    "heading throttle tilt axle": (-1, 1),
    "load penetration gravity": (0, LARGEST),
    "aloft dwell": (0, 120),
    "pitch": (-math.pi, math.pi),
    "gear": (0, 8),
    "battery": (0, 75),
    "place": (-2, 72),
    "tick": (0, rules.TRIAL_TICKS),
}


def check(biome: Biome) -> None:
    for part in ACTS:
        for index, effect in enumerate(getattr(biome, part)):
            _require_action(biome, f"{part}[{index}]", effect)
    _require_stability(biome)


def _require_action(biome: Biome, where: str, effect: Effect) -> None:
    part = where.partition("[")[0]
    values = {name: formula(value) for name in ACTS[part] if (value := getattr(effect, name))}
    if not values:
        raise biome.refuse(where, f"does nothing: give it one of {', '.join(ACTS[part])}")
    signals = _signal_bounds(biome, part, effect)
    if effect.faster_than >= signals["speed"][1]:
        raise biome.refuse(f"{where}.faster_than", "is a speed in m/s that no rover reaches")
    ruts = np.any(biome.rut) or biome.rut_per_sink or biome.rut_per_viscosity
    if "sinkage" in values and not ruts:
        raise biome.refuse(f"{where}.sinkage", "only deepens ruts, and the biome has no rut")
    rows: dict[Signal, Value] = {}
    for name, value in values.items():
        read: dict[str, Bounds] = {}
        try:
            low, high = _bounds(value, signals, read)
            rows[Signal[name.upper()]] = value
            to_rows(rows)  # which limits the size of all of them together
        except (ValueError, TypeError, AttributeError) as error:
            raise biome.refuse(f"{where}.{name}", f"is not a sound formula: {error}") from None
        if high <= 0 and (low == 0 or name == "stall"):
            reasons = (f"; {one} is from {ends[0]:g} to {ends[1]:g}" for one, ends in read.items())
            raise biome.refuse(f"{where}.{name}", f"never acts{''.join(reasons)}")


def _signal_bounds(biome: Biome, part: str, effect: Effect) -> dict[str, Bounds]:
    bounds = {name: ends for names, ends in _BOUNDS.items() for name in names.split()}
    pushed = np.max(biome.wind) > 0 or any(other.push for other in biome.on_body)
    top = min(effect.up_to, SPEED_LIMIT if pushed else DRIVEN_SPEED)
    bounds |= {"speed": (max(effect.faster_than, 0), top), "velocity": (-top, top)}
    bounds |= {name: (0, np.max(getattr(biome, name))) for name in ("viscosity", "sink")}
    unset = ["axle", "penetration", "wetness"] * (part == "on_body")
    unset += ["wetness"] * (not biome.liquid)
    unset += ["buildup"] * (not any(other.build for other in biome.on_body))
    return bounds | dict.fromkeys(unset, (0, 0))


def _bounds(value: Formula, signals: dict[str, Bounds], read: dict[str, Bounds]) -> Bounds:
    """Limits that `value` cannot pass, by interval arithmetic. `read` gains its signals'."""
    low = high = 0.0
    for number, factors in value.terms:
        if not math.isfinite(number):
            raise ValueError(f"it holds {number}")
        ends = [number]
        for factor in factors:
            if isinstance(factor, Shaped):
                limits = _shaped(factor, *_bounds(factor.inner, signals, read))
            else:
                name = factor.name.lower()
                limits = read[name] = signals.get(name, (-LARGEST, LARGEST))
            ends = [end * limit for end in ends for limit in limits]
        low, high = low + min(ends), high + max(ends)
    return low, high


def _shaped(factor: Shaped, low: float, high: float) -> Bounds:
    return {
        Shape.SIN: (-1, 1) if low or high else (0, 0),
        Shape.ABS: (0, max(-low, high)),
        Shape.CLIP: (0, max(0, min(high, factor.cap))),
        Shape.POSITIVE: (float(low > 0), float(high > 0)),
        Shape.TANH: (math.tanh(low), math.tanh(high)),
    }.get(factor.shape, (low, high))


def _require_stability(biome: Biome) -> None:
    simulator, slots = EmbeddedSimulator(SLOTS, only=biome), np.arange(SLOTS)
    obs, gas = simulator.reset(slots, slots, True), np.full((1, SLOTS), rules.Control.GAS)
    for _ in range(TICKS):
        before = simulator.rovers.copy()
        simulator.hold(gas, obs)
        # Blown-up physics ends as a bad landing, with no landing.
        crashed = (simulator.rovers["ending"] == Ending.BAD_LANDING) & (before["ending"] == 0)
        for slot in np.flatnonzero(crashed & ~simulator.rovers["bad_landing"]):
            values = HazardProbe(simulator)(before[slot], simulator.worlds[slot], rules.Control.GAS)
            zone = simulator.worlds["zones"][slot, 0]
            values |= {name: zone[name] for name in ("wind", "gravity", "grip", "transfer")}
            field = max(values, key=lambda name: abs(values[name]))
            raise biome.refuse(field, f"is too strong at {values[field]:.3g}: the physics blows up")
