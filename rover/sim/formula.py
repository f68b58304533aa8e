"""Hazards as data: formulas written in Python and stored as rows that one kernel evaluates.

A new biome therefore needs no new kernel and no recompiling. A formula is a sum of terms, and a
term is a number times up to three factors. A factor is a `Signal` that the physics supplies, or a
shaped formula such as `sin(...)`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np
from numpy.typing import NDArray

from rover.sim.physics.kernel import Table, clip, kernel


class Signal(IntEnum):
    """Positions in the array of values. Intermediate results follow the named ones."""

    # Supplied by the physics; `biome.py` describes them.
    ONE = 0
    TICK = auto()
    VELOCITY = auto()
    SPEED = auto()
    HEADING = auto()
    GRAVITY = auto()
    PENETRATION = auto()
    WETNESS = auto()
    VISCOSITY = auto()
    SINK = auto()
    # Supplied to extended biomes alone.
    CLIMB = auto()
    SURGE = auto()
    ALOFT = auto()
    SLIP = auto()
    LOAD = auto()
    PITCH = auto()
    PITCH_RATE = auto()
    SLOPE = auto()
    THROTTLE = auto()
    BRAKE = auto()
    TILT = auto()
    GEAR = auto()
    REVS = auto()
    FRONT_DRIVE = auto()
    HEATER = auto()
    SCANNING = auto()
    TEMPERATURE = auto()
    BATTERY = auto()
    PLACE = auto()
    AXLE = auto()
    DWELL = auto()
    BUILDUP = auto()
    # Read back by the physics; `Effect` describes them.
    PUSH = auto()
    LIFT = auto()
    TWIST = auto()
    DRAG = auto()
    VERTICAL_DRAG = auto()
    PITCH_DRAG = auto()
    SINKAGE = auto()
    SUCTION = auto()
    DRAIN = auto()
    FIXED_DRAIN = auto()
    # Read back from extended biomes alone.
    GRIP = auto()
    THRUST = auto()
    HEAT = auto()
    STALL = auto()
    BUILD = auto()


# A biome whose formulas use any of these is extended. The others do not pay for them.
EXTENDED = frozenset((*range(Signal.CLIMB, Signal.PUSH), *range(Signal.GRIP, len(Signal))))


class Shape(IntEnum):
    NONE = 0
    SIN = 1
    TANH = 2
    CLIP = 3
    ABS = 4
    POSITIVE = 5


MAX_FACTORS = 3
MAX_INTERMEDIATES = 44
MAX_VALUES = len(Signal) + MAX_INTERMEDIATES
ROW = np.dtype(
    [
        ("coefficient", "f8"),
        ("cap", "f8"),
        ("first", "u1"),
        ("second", "u1"),
        ("third", "u1"),
        ("target", "u1"),
        ("reshape", "u1"),
        ("adds", "u1"),  # to the target; otherwise the row begins it
    ],
    align=True,
)
Row = tuple[float, float, int, int, int, int, int, int]


@dataclass(frozen=True)
class Shaped:
    shape: Shape
    inner: Formula
    cap: float = 0.0


Factors = tuple[Signal | Shaped, ...]


@dataclass(frozen=True)
class Formula:
    terms: tuple[tuple[float, Factors], ...]

    def __add__(self, other: Value) -> Formula:
        return Formula(self.terms + formula(other).terms)

    def __mul__(self, other: Value) -> Formula:
        if not isinstance(other, Formula):
            return Formula(tuple((number * other, factors) for number, factors in self.terms))
        (left, left_factors), (right, right_factors) = self._one_term(), other._one_term()
        factors = left_factors + right_factors
        while len(factors) > MAX_FACTORS:
            head = Shaped(Shape.NONE, Formula(((1.0, factors[:MAX_FACTORS]),)))
            factors = (head, *factors[MAX_FACTORS:])
        return Formula(((left * right, factors),))

    def __neg__(self) -> Formula:
        return self * -1.0

    def __sub__(self, other: Value) -> Formula:
        return self + -other

    def __rsub__(self, other: float) -> Formula:
        return -self + other

    def __truediv__(self, other: float) -> Formula:
        return self * (1.0 / other)

    def __abs__(self) -> Formula:
        return formula(Shaped(Shape.ABS, self))

    __radd__ = __add__
    __rmul__ = __mul__

    def _one_term(self) -> tuple[float, Factors]:
        return self.terms[0] if len(self.terms) == 1 else (1.0, (Shaped(Shape.NONE, self),))


Value = Formula | float


def formula(value: Value | Signal | Shaped) -> Formula:
    if isinstance(value, Formula):
        return value
    if isinstance(value, Signal | Shaped):
        return Formula(((1.0, (value,)),))
    return Formula(((value, ()),) if value else ())


def sin(angle: Formula) -> Formula:
    return formula(Shaped(Shape.SIN, angle))


def tanh(value: Formula) -> Formula:
    return formula(Shaped(Shape.TANH, value))


def ramp(value: Formula, cap: float = 1.0) -> Formula:
    """`value`, limited to [0, cap]."""
    return formula(Shaped(Shape.CLIP, value, cap))


def above(value: Formula, threshold: float) -> Formula:
    """1 where `value` exceeds `threshold`, else 0."""
    return formula(Shaped(Shape.POSITIVE, value - threshold))


def to_rows(outputs: dict[Signal, Value]) -> list[Row]:
    """Rows that add each formula to its output. A repeated factor is computed once."""
    rows: list[Row] = []
    places: dict[Shaped, int] = {}

    def place(factor: Signal | Shaped) -> int:
        if isinstance(factor, Signal):
            return factor
        if factor not in places:
            places[factor] = len(Signal) + len(places)
            if places[factor] >= MAX_VALUES:
                raise ValueError(f"an effect has over {MAX_INTERMEDIATES} parts: split it in two")
            emit(factor.inner, places[factor], factor.shape, factor.cap)
        return places[factor]

    def emit(source: Formula, target: int, shape: Shape = Shape.NONE, cap: float = 0.0) -> None:
        for index, (number, factors) in enumerate(terms := source.terms or ((0.0, ()),), start=1):
            first, second, third, *_ = list(map(place, factors + (Signal.ONE,) * MAX_FACTORS))
            reshape = shape if index == len(terms) else Shape.NONE
            adds = index > 1 or target < len(Signal)
            rows.append((number, cap, first, second, third, target, reshape, adds))

    for output, value in outputs.items():
        emit(formula(value), output)
    return rows


@kernel
def evaluate(rows: Table, start: int, stop: int, values: NDArray[np.float64]) -> None:
    """Add the formulas in `rows[start:stop]` to their outputs in `values`."""
    for index in range(start, stop):
        row = rows[index]
        term = row.coefficient * values[row.first] * values[row.second] * values[row.third]
        total = values[row.target] + term if row.adds else term
        if row.reshape != Shape.NONE:
            total = _reshape(total, row.reshape, row.cap)
        values[row.target] = total


@kernel
def _reshape(value: float, shape: int, cap: float) -> float:
    if shape == Shape.SIN:
        return math.sin(value)
    if shape == Shape.TANH:
        return 1.0 - 2.0 / (math.exp(2.0 * value) + 1.0)  # libm's tanh takes twice as long
    if shape == Shape.CLIP:
        return clip(value, 0.0, cap)
    if shape == Shape.ABS:
        return abs(value)
    return 1.0 if value > 0.0 else 0.0
