"""The ground that the split's hazards share, and short names for their formulas."""

import math
from dataclasses import fields, replace
from typing import Any

from rover.rules import TICKS_PER_SECOND
from rover.sim.biome import Biome, Effect, aloft, axle, brake, front_drive, place, throttle, tick
from rover.sim.formula import Formula, above, ramp, sin

gas, backing = ramp(throttle), ramp(-throttle)
coasting = 1 - abs(throttle) - brake
flying = above(aloft, 0)
both_driven = 1 - abs(2 * front_drive - 1)
front, rear = ramp(axle), ramp(-axle)

# Alike for all, so that none of these figures names a hazard.
_GROUND: dict[str, Any] = {
    "grip": (0.8, 1.15),
    "ambient": (-95, 25),
    "transfer": (0.6, 2.2),
    "solar": (0.05, 2.6),
    "scan_cost": (0.3, 1.95),
    "scan_reach": (8, 24),
}
_UNSCALED = ("when", "faster_than", "up_to", "stall", "build")
_ONSET = ramp((place - 2) / 14)


def hazard(
    name: str, strength: float, *on_body: Effect, wheels: Effect | None = None, **ground: Any
) -> Biome:
    """Its effects grow to `strength` over a zone's first 16 m, so that they are felt in time."""

    def faded(effect: Effect) -> Effect:
        given = {f.name: getattr(effect, f.name) for f in fields(effect) if f.name not in _UNSCALED}
        scaled: dict[str, Any] = {key: strength * _ONSET * by for key, by in given.items() if by}
        return replace(effect, **scaled)

    on_wheels = (faded(wheels),) if wheels else ()
    return Biome(name, on_body=tuple(map(faded, on_body)), on_wheels=on_wheels, **_GROUND | ground)


def over(value: Formula, start: float, width: float) -> Formula:
    """0 up to `start`, and 1 from `width` above it."""
    return ramp((value - start) / width)


def under(value: Formula, start: float, width: float) -> Formula:
    """0 down to `start`, and 1 from `width` below it."""
    return ramp((start - value) / width)


def near(value: Formula, centre: float, width: float) -> Formula:
    """1 at `centre`, and 0 from `width` either side."""
    return ramp(1 - abs(value - centre) / width)


def wave(seconds: float, lead: float = 0.0) -> Formula:
    """A hidden clock's sine with a period of `seconds`, and `lead` seconds early."""
    return sin(math.tau / seconds * (tick / TICKS_PER_SECOND + lead))


def ripple(metres: float, lead: float = 0.0) -> Formula:
    """Likewise, along the ground."""
    return sin(math.tau / metres * (place + lead))
