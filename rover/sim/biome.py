"""What a biome is made of. `biomes/known.py` lists the contest's, and `compose.py` draws more."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from rover.sim.formula import Formula, Signal, Value, formula
from rover.sim.physics.state import DRAWN
from rover.system.errors import RoverError

Range = float | tuple[float, float]  # a pair is drawn uniformly for each zone
LARGEST = 1e6  # of any number in a biome; a GPU multiplies them in 32 bits
# The fields of `Effect` that act in each of a biome's two lists.
ACTS = {
    "on_body": (
        "drag", "drain", "push", "lift", "twist", "vertical_drag", "pitch_drag", "fixed_drain",
        "heat", "stall", "build",
    ),
    "on_wheels": ("drag", "drain", "sinkage", "suction", "grip", "thrust"),
}  # fmt: skip

# What formulas may read. Motion:
velocity = formula(Signal.VELOCITY)  # m/s; the body's along x, or the wheel's along the ground
speed = formula(Signal.SPEED)
heading = formula(Signal.HEADING)  # +1 forward, -1 backward
climb = formula(Signal.CLIMB)  # m/s, upward
surge = formula(Signal.SURGE)  # m/s², along the body
aloft = formula(Signal.ALOFT)  # s since anything touched the ground
slip = formula(Signal.SLIP)  # 0 to 1; the wheel's, or on the body the mean of the two
load = formula(Signal.LOAD)  # N; likewise
# Attitude:
pitch = formula(Signal.PITCH)  # rad, nose-up
pitch_rate = formula(Signal.PITCH_RATE)
# Controls:
throttle = formula(Signal.THROTTLE)  # +1, 0, or -1 in reverse; 0 with the engine stopped
brake = formula(Signal.BRAKE)  # 1 or 0
tilt = formula(Signal.TILT)  # +1 nose-up, 0, or -1
gear = formula(Signal.GEAR)  # 0 to 8
revs = formula(Signal.REVS)  # as a share of the most
front_drive = formula(Signal.FRONT_DRIVE)  # the front wheel's share of the thrust: 0, 0.5 or 1
heater = formula(Signal.HEATER)  # 1 or 0
scanning = formula(Signal.SCANNING)  # 1 or 0
# Heat and power:
temperature = formula(Signal.TEMPERATURE)  # the engine's, °C
battery = formula(Signal.BATTERY)  # 0 to 75
# Place:
place = formula(Signal.PLACE)  # m into the zone, of the body or the wheel
slope = formula(Signal.SLOPE)  # of the ground there
axle = formula(Signal.AXLE)  # +1 on the front wheel, -1 on the rear, 0 on the body
penetration = formula(Signal.PENETRATION)  # m, of the wheel into the ground
wetness = formula(Signal.WETNESS)  # 0 to 1, of the wheel
gravity = formula(Signal.GRAVITY)  # m/s²
viscosity = formula(Signal.VISCOSITY)  # as drawn for the zone
sink = formula(Signal.SINK)  # likewise
# Time:
tick = formula(Signal.TICK)  # since the attempt began
dwell = formula(Signal.DWELL)  # s since the body entered the zone
buildup = formula(Signal.BUILDUP)  # 0 to 1; a hidden store, empty on entry, that `build` fills


class Phase(IntEnum):
    ALWAYS = 0
    ON = 1
    OFF = 2


@dataclass(frozen=True)
class Clock:
    """A hidden cycle, in ticks. It is on while (tick + offset) mod period < window."""

    period: int = 1
    window: int = 0
    offset: int = 0


@dataclass(frozen=True)
class Effect:
    """A hazard that acts in one phase of the clock and one band of speeds. Effects add up."""

    when: Phase = Phase.ALWAYS
    faster_than: float = -1.0
    up_to: float = math.inf
    # On the body or a wheel.
    drag: Value = 0.0  # the body's: 1/s along x; a wheel's: N s/m along the ground
    drain: Value = 0.0  # battery per second, times the zone's drain factor
    # On the body alone, per unit of its mass.
    push: Value = 0.0  # forward, m/s²
    lift: Value = 0.0  # upward, m/s²
    twist: Value = 0.0  # nose-up
    vertical_drag: Value = 0.0
    pitch_drag: Value = 0.0
    fixed_drain: Value = 0.0  # battery per second; a negative one charges
    # On a wheel alone.
    sinkage: Value = 0.0  # m/s, which deepens ruts
    suction: Value = 0.0  # pull into the ground, as a share of the wheel's load
    grip: Value = 0.0  # the change, as a share: -1 leaves none
    thrust: Value = 0.0  # likewise, in the drive that reaches the ground: -2 reverses it
    # On the body alone.
    heat: Value = 0.0  # into the engine, °C/s
    stall: Value = 0.0  # stops the engine while above 0
    build: Value = 0.0  # into `buildup`, per second


@dataclass(frozen=True)
class Biome:
    """A mistake raises a `RoverError` that names the field. `biome_checks.py` looks deeper."""

    name: str
    grip: Range
    ambient: Range  # °C
    transfer: Range  # how fast the engine's heat leaves
    solar: Range  # battery per second through the open panel
    gravity: Range = 1.0  # times that of Mars
    drain_factor: Range = 1.0
    wind: Range = 0.0  # N, forward
    viscosity: Range = 0.0
    sink: Range = 0.0
    crawl: Range = 0.9  # the least grip of a driven wheel creeping in first gear
    scan_cost: Range = 0.65
    scan_reach: Range = 24.0  # m
    liquid: bool = False
    ledges: bool = False
    # A wheel pressed in deeper than the threshold lowers the ground by this share of its depth.
    rut: Range = 0.0
    rut_per_sink: float = 0.0
    rut_per_viscosity: float = 0.0
    rut_threshold: float = -math.inf
    clock: Clock = Clock()
    on_wheels: tuple[Effect, ...] = ()
    on_body: tuple[Effect, ...] = ()
    # On a course of this biome alone: factors on amplitude, roughness, craters and steps.
    relief: tuple[Range, Range, Range, Range] = (1.0, 1.0, 1.0, 1.0)

    def __post_init__(self) -> None:
        for field, value in vars(self).items():
            if value is getattr(Biome, field, ...):  # a default is sound
                continue
            # The commonest case, in line: training makes thousands of biomes.
            low, high = value if type(value) is tuple and len(value) == 2 else (value, value)
            if not (
                field in _RANGES and type(low) is type(high) is float and 0 <= low <= high < 99
            ):
                object.__setattr__(self, field, self._checked(field, value))

    def refuse(self, field: str, problem: str) -> RoverError:
        return RoverError(f"the biome {self.name!r}: {field} {problem}")

    def _require(self, holds: object, field: str, wanted: str, value: object) -> None:
        if not holds:
            found = "a formula" if isinstance(value, Formula) else repr(value)
            raise self.refuse(field, f"must be {wanted}, not {found}")

    def _checked(self, field: str, value: Any) -> Any:
        """`value`, with tuples for its lists."""
        if field in ACTS:
            value = tuple(value) if isinstance(value, Iterable) else (value,)
            for index, effect in enumerate(value):
                self._check_effect(f"{field}[{index}]", effect, ACTS[field])
        elif field == "name":
            self._require(isinstance(value, str), field, "text", value)
        elif field in ("liquid", "ledges"):
            self._require(np.isscalar(value) and value in (0, 1), field, "True or False", value)
        elif field.startswith("rut_"):
            self._require(_is_number(value) or value == -math.inf, field, "a number", value)
        elif field == "clock":
            whole = isinstance(value, Clock) and all(map(_is_whole, vars(value).values()))
            fits = whole and value.period >= value.window >= 0 < value.period
            self._require(fits, field, "a Clock in whole ticks, with window <= period", value)
        elif field == "relief":
            self._require(isinstance(value, _LISTS) and len(value) == 4, field, "4 factors", value)
            value = tuple(self._range(field, factor) for factor in value)
            self._require(np.hstack(value).max() <= 100, field, "factors of at most 100", value)
        else:
            return self._range(field, value)
        return value

    def _range(self, field: str, value: Any) -> Any:
        is_pair = isinstance(value, _LISTS) and len(value) == 2
        low, high = value if is_pair else (value, value)
        self._require(_is_number(low) and _is_number(high), field, f"{_NUMBER}, or a pair", value)
        self._require(low <= high or field == "wind", field, "a pair (low, high)", value)
        self._require(low >= 0 or field in ("ambient", "wind"), field, "at least 0", value)
        return (low, high) if is_pair else value

    def _check_effect(self, where: str, effect: Any, acts: tuple[str, ...]) -> None:
        self._require(isinstance(effect, Effect), where, "an Effect", effect)
        for name, value in vars(effect).items():
            if value is getattr(Effect, name):
                continue
            field = f"{where}.{name}"
            if name == "when":
                self._require(isinstance(value, Phase), field, "a Phase", value)
                if not 0 < self.clock.window < self.clock.period:
                    raise self.refuse(field, "needs a clock=Clock(period, window) that switches")
            elif name in ("faster_than", "up_to"):
                self._require(_is_number(value) or value == math.inf, field, "a speed", value)
            else:
                is_value = isinstance(value, Formula) or _is_number(value)
                self._require(is_value, field, f"{_NUMBER}, or a formula", value)
                if value and name not in acts:
                    raise self.refuse(field, f"does nothing there, unlike {', '.join(acts)}")
        if effect.up_to <= max(effect.faster_than, 0):
            raise self.refuse(f"{where}.up_to", "must be above 0, and above faster_than")


_LISTS, _NUMBERS = (tuple, list, np.ndarray), (float, int, np.floating, np.integer)
_NUMBER, _RANGES = f"a number within ±{LARGEST:,.0f}", frozenset(DRAWN.split())


def _is_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS) and bool(-LARGEST <= value <= LARGEST)


def _is_whole(value: Any) -> bool:
    return _is_number(value) and value % 1 == 0
