"""Finds the mistakes in a biome as it is made: what cannot be played, and what can never act.

Training makes hundreds of biomes a second, so a field left at its default costs nothing here.
"""

import math
from collections.abc import Iterator
from dataclasses import fields
from functools import cache
from typing import Any

import numpy as np

from rover.errors import RoverError
from rover.sim import biome as parts
from rover.sim.formula import MAX_INTERMEDIATES, Formula, Shape, Shaped, Signal, to_rows
from rover.sim.state import DRAWN

LARGEST = 1e9  # a GPU plays in 32 bits
MOST_RELIEF = 100.0
NUMBER = (float, int, np.floating, np.integer)
SEQUENCE = (tuple, list, np.ndarray)
SIGNED = ("ambient", "wind")
FIELDS_OF = {
    "on_body": (
        "drag", "drain", "push", "lift", "twist", "vertical_drag", "pitch_drag", "fixed_drain",
        "heat", "stall", "build",
    ),
    "on_wheels": ("drag", "drain", "sinkage", "suction", "grip", "thrust"),
}  # fmt: skip
_RANGES = frozenset(DRAWN.split())
_GATES = ("when", "faster_than", "up_to")


class _Mistake(Exception):
    """Its arguments are a field, and what is wrong with it."""


def check(biome: "parts.Biome") -> None:
    """Refuse `biome` by name and field, or else turn its lists into tuples."""
    try:
        for name, value in _given(biome):
            if name not in _RANGES or not _is_plain_range(value):
                object.__setattr__(biome, name, _settled(name, value))
        for part in FIELDS_OF:
            for index, effect in enumerate(getattr(biome, part)):
                try:
                    _check_effect(effect, part, biome)
                except _Mistake as mistake:
                    field, problem = mistake.args
                    raise _Mistake(f"{part}[{index}].{field}".rstrip("."), problem) from None
    except _Mistake as mistake:
        raise RoverError(f"the biome {biome.name!r}: {' '.join(mistake.args)}") from None


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    return {field.name: field.default for field in fields(kind)}


def _given(record: Any) -> list[tuple[str, Any]]:
    """The fields of a dataclass that were not left at their defaults."""
    defaults = _defaults(record.__class__)
    return [(name, value) for name, value in vars(record).items() if value is not defaults[name]]


def _require(holds: object, field: str, wanted: str, value: object) -> None:
    if not holds:
        found = "a formula" if isinstance(value, Formula) else repr(value)
        raise _Mistake(field, f"must be {wanted}, not {found}")


def _is_number(value: object) -> bool:
    return isinstance(value, NUMBER) and bool(-LARGEST <= value <= LARGEST)


def _is_plain_range(value: Any) -> bool:
    """A quick way past `_range` for nearly every field."""
    low, high = value if type(value) is tuple and len(value) == 2 else (value, value)
    return type(low) is type(high) is float and 0 <= low <= high <= LARGEST


def _settled(name: str, value: Any) -> Any:
    if name == "name":
        _require(isinstance(value, str) and value.strip(), name, "some text", value)
    elif name in ("liquid", "ledges"):
        _require(np.isscalar(value) and value in (True, False), name, "True or False", value)
    elif name == "rut_threshold":
        _require(_is_number(value) or value == -math.inf, name, "a number", value)
    elif name.startswith("rut_per"):
        _require(_is_number(value) and value >= 0, name, "a number of at least 0", value)
    elif name == "clock":
        _check_clock(value)
    elif name == "relief":
        _require(isinstance(value, SEQUENCE) and len(value) == 4, name, "four factors", value)
        return tuple(_range(name, factor, MOST_RELIEF) for factor in value)
    elif name in FIELDS_OF:
        effects = tuple(value) if isinstance(value, tuple | list | Iterator) else (value,)
        for effect in effects:
            _require(isinstance(effect, parts.Effect), name, "a tuple of `Effect`s", effect)
        return effects
    else:
        return _range(name, value)
    return value


def _range(name: str, value: Any, most: float = LARGEST) -> Any:
    is_pair = isinstance(value, SEQUENCE) and len(value) == 2
    low, high = value if is_pair else (value, value)
    _require(_is_number(low) and _is_number(high), name, "a finite number or a pair of them", value)
    # A headwind may go from weak to strong.
    _require(low <= high or (name == "wind" and low <= 0), name, "a pair (low, high)", value)
    _require(low >= 0 or name in SIGNED, name, "at least 0", value)
    if high > most:
        raise _Mistake(name, f"must be at most {most:g}, not {value!r}")
    return (low, high) if is_pair else value


def _check_clock(clock: Any) -> None:
    _require(isinstance(clock, parts.Clock), "clock", "a `Clock(period, window)`", clock)
    for name, ticks in vars(clock).items():
        _require(_is_number(ticks) and ticks % 1 == 0, f"clock.{name}", "in whole ticks", ticks)
    _require(clock.period >= 1, "clock.period", "at least 1", clock.period)
    _require(0 <= clock.window <= clock.period, "clock.window", "within the period", clock.window)


def _check_effect(effect: "parts.Effect", part: str, biome: "parts.Biome") -> None:
    _check_gates(effect, biome.clock)
    acts, size = [], 0
    for name, value in _given(effect):
        if name in _GATES:
            continue
        if isinstance(value, Formula):
            size += _checked_size(name, value)
        else:
            _require(_is_number(value), name, "a finite number or a formula", value)
        if value:
            if name not in FIELDS_OF[part]:
                other = "on_wheels" if part == "on_body" else "on_body"
                raise _Mistake(name, f"does nothing there: put it in an effect of {other}")
            acts.append(name)
    if not acts:
        raise _Mistake("", f"does nothing: give it one of {', '.join(FIELDS_OF[part])}")
    if acts == ["sinkage"] and not any(map(np.any, _rut_factors(biome))):
        raise _Mistake("sinkage", "only deepens ruts, and the biome has no `rut`")
    if not isinstance(effect.stall, Formula) and effect.stall < 0:
        raise _Mistake("stall", "never acts, since it stops the engine only while above 0")
    formulas = {name: one for name in acts if isinstance(one := getattr(effect, name), Formula)}
    for name, formula in formulas.items():
        if reason := _why_zero(formula, part, biome):
            raise _Mistake(name, f"is always 0, since {reason}")
    if size > MAX_INTERMEDIATES:
        try:  # slower, and counts a repeated part once
            to_rows({Signal[name.upper()]: formula for name, formula in formulas.items()})
        except ValueError as error:
            raise _Mistake("", f"is too large in {', '.join(formulas)}: {error}") from None


def _rut_factors(biome: "parts.Biome") -> tuple[Any, ...]:
    return biome.rut, biome.rut_per_sink, biome.rut_per_viscosity


def _check_gates(effect: "parts.Effect", clock: "parts.Clock") -> None:
    when, low, high = effect.when, effect.faster_than, effect.up_to
    _require(isinstance(when, parts.Phase), "when", "a `Phase`", when)
    if when and not 0 < clock.window < clock.period:
        raise _Mistake(
            "when",
            f"is Phase.{when.name}, but the clock never switches: "
            "give the biome a `clock=Clock(period, window)` with 0 < window < period",
        )
    for name, speed in (("faster_than", low), ("up_to", high)):
        _require(isinstance(speed, NUMBER) and not math.isnan(speed), name, "a speed", speed)
    if high <= max(low, 0):
        raise _Mistake("up_to", f"leaves no speed to act at: above {max(low, 0):g}, up to {high:g}")
    if low >= parts.SPEED_LIMIT:
        raise _Mistake("faster_than", f"is never reached: no rover passes {parts.SPEED_LIMIT:g} m/s")


def _checked_size(name: str, formula: Formula) -> int:
    """How many shaped parts it has."""
    size = 0
    for number, factors in formula.terms:
        if not _is_number(number):
            raise _Mistake(name, f"must be made of signals and finite numbers, not {number!r}")
        for factor in factors:
            if isinstance(factor, Shaped):
                inner, cap = factor.inner, factor.cap
                if not isinstance(inner, Formula):
                    raise _Mistake(name, f"gives {inner!r} to a function that takes a formula")
                if factor.shape is Shape.CLIP:
                    _require(isinstance(cap, NUMBER) and cap > 0, name, "capped above 0", cap)
                size += 1 + _checked_size(name, inner)
    return size


def _why_zero(formula: Formula, part: str, biome: "parts.Biome", floored: bool = False) -> str:
    """Empty, unless each term has a factor that stays at 0. `floored` ignores negative numbers."""
    reason = ""
    for number, factors in formula.terms:
        if floored and not factors and number <= 0:
            continue
        for factor in factors:
            if isinstance(factor, Shaped):
                has_floor = factor.shape in (Shape.CLIP, Shape.POSITIVE)
                reason = _why_zero(factor.inner, part, biome, has_floor)
            else:
                reason = _why_unset(factor, part, biome) if factor in _MAY_BE_UNSET else ""
            if reason:
                break
        else:
            return ""
    return reason


_OF_WHEELS = (Signal.AXLE, Signal.PENETRATION, Signal.WETNESS)
_MAY_BE_UNSET = frozenset((*_OF_WHEELS, Signal.VISCOSITY, Signal.SINK, Signal.BUILDUP))


def _why_unset(signal: Signal, part: str, biome: "parts.Biome") -> str:
    name = signal.name.lower()
    if signal in _OF_WHEELS and part == "on_body":
        return f"only a wheel has `{name}`"
    if signal is Signal.WETNESS and not biome.liquid:
        return "`wetness` needs `liquid=True`"
    if signal in (Signal.VISCOSITY, Signal.SINK) and getattr(biome, name) in (0, (0, 0)):
        return f"the biome has no `{name}`"
    if signal is Signal.BUILDUP and not any(effect.build for effect in biome.on_body):
        return "no effect in on_body has a `build` to fill `buildup`"
    return ""
