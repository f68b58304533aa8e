"""Draws biomes whose very mechanisms are random. Training meets a stream of them.

A hazard is a cause, such as haste or a high gear, that matters at certain times or places, and has
one or more consequences. Nothing here checks that the result can be passed: training finds that
out, in `rover/training/curriculum.py`. This file may change freely, since no frozen split uses it.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar

from rover.sim import biome as b
from rover.sim import invent
from rover.sim.biome import Biome, Clock, Effect, Phase
from rover.sim.formula import Formula, above, formula, ramp, sin

Option = TypeVar("Option")
FAMILIAR_SHARE = 0.3  # recombine the known biomes' hazards, as `invent.py` does
ORDINARY_GROUND = 0.55  # gives no warning in the sensors
STRENGTH = 1.7  # on every consequence; 1 teaches less, and so does 2.8
ONE = formula(1.0)


class _Dice(invent.Dice):
    def pick(self, options: Sequence[tuple[float, Callable[[], Option]]]) -> Option:
        """Make one of the options, by their weights."""
        lot = self(0, sum(weight for weight, _ in options))
        return next(make for weight, make in options if (lot := lot - weight) <= 1e-9)()

    def sign(self) -> int:
        return 1 if self.chance(0.5) else -1


def stream(seed: int) -> Iterator[Biome]:
    dice = _Dice(random.Random(f"composed {seed}").getrandbits(64))  # never `unseen`'s stream
    for number in count(1):
        name = f"Invented {number}"
        yield invent.biome(dice, name) if dice.chance(FAMILIAR_SHARE) else _biome(dice, name)


def _biome(dice: _Dice, name: str) -> Biome:
    biome = _ordinary(dice, name) if dice.chance(ORDINARY_GROUND) else invent.ground(dice, name)
    period = int(dice.scale(90, 1100))
    clock = Clock(period, int(period * dice(0.12, 0.45)), int(dice(0, period)))
    biome = _add_hazard(dice, replace(biome, clock=clock), may_store=True)
    return _add_hazard(dice, biome, may_store=False) if dice.chance(0.25) else biome


def _ordinary(dice: _Dice, name: str) -> Biome:
    ambient, around = dice(-105, 40), invent.around
    return Biome(
        name,
        grip=around(dice(0.6, 1.3)),
        gravity=1.0 if dice.chance(0.6) else around(dice(0.55, 1.2)),
        ambient=(ambient - 7, ambient + 7),
        transfer=around(dice.scale(0.5, 2.5)),
        solar=around(dice.scale(0.04, 3) if dice.chance(0.5) else dice(0.3, 2.5)),
        drain_factor=around(1 + dice.maybe(0.4, 0, 0.6)),
        wind=around(dice.maybe(0.2, -10, 28)),
        scan_cost=dice(0.25, 2.2),
        scan_reach=dice(7, 24),
    )


def _add_hazard(dice: _Dice, biome: Biome, may_store: bool) -> Biome:
    phase, timing, duty = _timing(dice)
    # Without a cause there is no way to avoid it, so it must pass, and is milder.
    blind = duty < 1 and dice.chance(0.2)
    severity = timing * (dice(0.3, 0.7) * ONE if blind else _cause(dice))
    effects: tuple[Effect, ...] = ()
    if may_store and dice.chance(0.25):
        filling = dice.scale(0.08, 0.8)
        relief = dice(0.1, 0.7) * (1 + (dice(1, 6) * _cause(dice) if dice.chance(0.4) else 0))
        effects = (Effect(phase, build=filling / duty * severity), Effect(build=-filling * relief))
        stored = b.buildup * b.buildup if dice.chance(0.7) else ramp(8 * (b.buildup - 0.75))
        phase, severity, duty = Phase.ALWAYS, 1.5 * stored, 1.0
    elif not blind and dice.chance(0.3):  # a part of it is there to be felt in any case
        severity += dice(0.03, 0.2) * timing

    on_body: dict[str, Any] = {}
    on_wheels: dict[str, Any] = {}
    for _ in range(1 + dice.chance(0.5) + dice.chance(0.25)):
        wheels, field, size = _consequence(dice, duty)
        (on_wheels if wheels else on_body)[field] = STRENGTH * size * severity
    if "stall" in on_body:
        on_body["stall"] -= dice(0.3, 0.9)
    for field, least in (("grip", 1.0), ("thrust", dice(1, 2.2))):
        if field in on_wheels:
            on_wheels[field] = -ramp(on_wheels[field], least)
    if "sinkage" in on_wheels:
        biome = replace(biome, rut=dice(0.02, 0.06), rut_threshold=0.008)
    return replace(
        biome,
        on_body=(*biome.on_body, *effects, *[Effect(phase, **on_body)] * bool(on_body)),
        on_wheels=(*biome.on_wheels, *[Effect(phase, **on_wheels)] * bool(on_wheels)),
    )


def _cause(dice: _Dice) -> Formula:
    """About 1 where the rover does what the hazard punishes, and 0 where it does not."""
    first = _one_cause(dice)
    return first * _one_cause(dice) * dice(1, 1.5) if dice.chance(0.2) else first


def _one_cause(dice: _Dice) -> Formula:
    def over(value: Formula, low: float, high: float, width: float) -> Formula:
        return ramp((value - dice(low, high)) / (width * dice.scale(0.4, 2)), dice(1, 2.2))

    def either(flag: Formula) -> Formula:
        return flag if dice.chance(0.6) else 1 - flag

    def signed(value: Formula) -> Formula:
        return abs(value) if dice.chance(0.4) else dice.sign() * value

    return dice.pick((
        (3.0, lambda: over(b.speed, 0.2, 1.5, 1.5)),
        (4.0, lambda: over(b.speed, 1.5, 4.8, 1.5)),
        (2.0, lambda: ramp(1 - b.speed / dice(0.6, 3))),
        (1.0, lambda: ramp(1.5 - abs(b.speed - dice(1.5, 5.5)) / dice(0.4, 1))),
        (3.0, lambda: abs(b.throttle)),
        (0.5, lambda: 1 - abs(b.throttle)),
        (0.4, lambda: b.brake),
        (1.0, lambda: ramp(signed(b.tilt))),
        (1.2, lambda: over(b.gear, 1, 3.5, 1.5)),
        (0.4, lambda: ramp(dice(2, 3.5) - b.gear)),
        (1.0, lambda: over(b.revs, 0.3, 0.7, 0.2)),
        (0.3, lambda: over(-b.revs, -0.6, -0.3, 0.2)),
        (1.0, lambda: abs(b.throttle) * either(b.front_drive)),
        (0.4, lambda: abs(b.throttle) * either(abs(2 * b.front_drive - 1))),
        (0.8, lambda: either(b.heater)),
        (0.3, lambda: either(b.scanning)),
        (0.5, lambda: over(b.temperature, -10, 40, 20)),
        (0.5, lambda: over(-b.temperature, -40, 10, 20)),
        (0.3, lambda: over(dice.sign() * (b.battery - 42), -8, 8, 10)),
        (1.0, lambda: over(b.slip, 0.2, 0.8, 0.3)),
        (0.5, lambda: over(b.load, 28, 60, 30)),
        (0.7, lambda: over(signed(b.surge), 0.2, 2, 2)),
        (0.5, lambda: over(signed(b.climb), 0.05, 0.5, 0.5)),
        (0.5, lambda: over(b.aloft, 0, 0.1, 0.2)),
        (0.8, lambda: over(signed(b.pitch), 0, 0.15, 0.15)),
        (0.5, lambda: over(signed(b.pitch_rate), 0, 0.4, 0.5)),
        (0.8, lambda: over(signed(b.slope), 0, 0.08, 0.1)),
    ))  # fmt: skip


def _timing(dice: _Dice) -> tuple[Phase, Formula, float]:
    """When and where a hazard acts, and for roughly what share of the way."""

    def patches(along: Formula, shortest: float, longest: float) -> tuple[Phase, Formula, float]:
        wave = sin(2 * math.pi / dice.scale(shortest, longest) * along + dice(0, 2 * math.pi))
        edge = dice(0, 0.85)
        gate = above(wave, edge) if dice.chance(0.5) else ramp(wave * (1 + 2 * edge) - edge)
        return Phase.ALWAYS, gate, math.acos(edge) / math.pi

    phase, timing, duty = dice.pick((
        (4.0, lambda: (Phase.ALWAYS, ONE, 1.0)),
        (3.5, lambda: (Phase.ON, ONE, 0.3)),
        (1.0, lambda: patches(b.tick, 40, 1200)),
        (1.5, lambda: patches(b.place, 3, 35)),
        (0.5, lambda: (Phase.ALWAYS, ramp((b.dwell - dice(0, 10)) / dice(2, 12), 1.5), 1.0)),
    ))  # fmt: skip
    if dice.chance(0.45):
        timing *= ramp((b.place - dice(0, 8)) / dice(5, 30))
    return phase, timing, duty


def _consequence(dice: _Dice, duty: float) -> tuple[bool, str, Any]:
    """Whether it is on the wheels, the field of `Effect`, and its size at a severity of 1."""

    def shaking() -> Formula:
        along = dice.scale(0.02, 0.4) * b.tick if dice.chance(0.6) else dice(0.5, 4) * b.place
        return sin(along + dice(0, 2 * math.pi))

    def axles() -> Formula | float:
        return 1.0 if dice.chance(0.7) else 0.5 + 0.5 * dice.sign() * b.axle

    return dice.pick((
        (3.0, lambda: (False, "twist", dice.sign() * dice.scale(0.6, 5))),
        (0.6, lambda: (False, "twist", dice.scale(3, 20) * b.pitch)),
        (0.4, lambda: (False, "twist", dice.sign() * dice.scale(0.7, 3) * b.tilt)),
        (0.8, lambda: (False, "twist", dice.scale(0.8, 5) * shaking())),
        (0.4, lambda: (False, "pitch_drag", -dice.scale(0.4, 3))),
        (1.5, lambda: (False, "lift", dice(0.25, 1.3) * b.gravity)),
        (0.8, lambda: (False, "lift", -dice.scale(0.5, 4) * b.gravity)),
        (0.4, lambda: (False, "lift", dice.scale(0.4, 2) * b.gravity * shaking())),
        (1.2, lambda: (False, "push", -dice.scale(1, 8) * (b.heading if dice.chance(0.6) else 1))),
        (0.6, lambda: (False, "push", dice.scale(1, 5))),
        (0.4, lambda: (False, "push", dice.scale(1, 6) * shaking())),
        (1.0, lambda: (False, "drag", dice.scale(0.4, 4))),
        (3.5, lambda: (False, "drain", dice.scale(0.8, 7) / math.sqrt(duty))),
        (0.2, lambda: (False, "fixed_drain", -dice(0.5, 3))),
        (1.0, lambda: (False, "heat", dice.scale(3, 20) / math.sqrt(duty))),
        (0.8, lambda: (False, "heat", -dice.scale(2, 12) / math.sqrt(duty))),
        (0.7, lambda: (False, "stall", 1.0)),
        (1.2, lambda: (True, "grip", dice(0.5, 1.3) * axles())),
        (1.0, lambda: (True, "thrust", dice(0.6, 2.2) * axles())),
        (1.0, lambda: (True, "sinkage", dice.scale(0.3, 2.5) * axles())),
        (1.0, lambda: (True, "drag", dice.scale(3, 25) * axles())),
        (0.5, lambda: (True, "suction", dice.scale(0.4, 2.5) * axles())),
    ))  # fmt: skip
