"""Composes new biomes at random from the known ones' ingredients, over wider ranges.

The frozen `unseen` split is drawn from here, so a change to any draw changes that split. It uses
`random.Random.random` alone, the one stream that Python promises to keep.
"""

import math
import random
from dataclasses import replace

from rover.sim.biome import (
    Biome,
    Clock,
    Effect,
    Phase,
    Range,
    gravity,
    heading,
    penetration,
    sink,
    speed,
    tick,
    viscosity,
    wetness,
)
from rover.sim.formula import Formula, ramp, sin, tanh


class Dice:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed).random

    def __call__(self, low: float, high: float) -> float:
        return low + (high - low) * self._random()

    def chance(self, probability: float) -> bool:
        return self._random() < probability

    def scale(self, low: float, high: float) -> float:
        """Uniform in the logarithm."""
        return math.exp(self(math.log(low), math.log(high)))

    def maybe(self, probability: float, low: float, high: float) -> float:
        return self(low, high) if self.chance(probability) else 0.0


def around(centre: float) -> Range:
    return 0.9 * centre, 1.1 * centre


def invent(count: int, seed: int) -> tuple[Biome, ...]:
    dice = Dice(seed)
    return tuple(biome(dice, f"Invented {number}") for number in range(1, count + 1))


def biome(dice: Dice, name: str) -> Biome:
    plain = ground(dice, name)
    return _add_trap(dice, plain) if dice.chance(0.75) else plain


def ground(dice: Dice, name: str) -> Biome:
    ambient = dice(-115, 70)
    biome = Biome(
        name,
        grip=around(dice(0.15, 0.7) if dice.chance(0.3) else dice(0.7, 1.45)),
        gravity=around(dice(0.45, 1.3)),
        ambient=(ambient - 6, ambient + 6),
        transfer=around(dice.scale(0.45, 5)),
        solar=around(dice.scale(0.03, 3)),
        drain_factor=around(dice(1, 1.9)),
        wind=around(dice.maybe(0.4, -4, 10)),
        crawl=dice(0.18, 1.15) if dice.chance(0.4) else 0.9,
        scan_cost=dice(0.25, 2.2),
        scan_reach=dice(7, 24),
        ledges=dice.chance(0.08),
    )
    if dice.chance(0.2):
        biome = _soften(dice, biome)
    if dice.chance(0.35):
        biome = replace(biome, on_body=(_weather(dice),))
    return biome


def _soften(dice: Dice, biome: Biome) -> Biome:
    """Ground that sinks, or water."""
    liquid = not biome.ledges and dice.chance(0.4)
    depth = dice(0, 30) * penetration
    resistance = dice(0.8, 2.5) * viscosity * (1 + depth)
    soft = Effect(
        sinkage=sink * (1 + speed),
        drag=resistance * wetness if liquid else resistance,
        suction=dice(0, 0.12),
        drain=dice(0.005, 0.06) + dice(0, 0.025) * speed,
    )
    return replace(
        biome,
        liquid=liquid,
        crawl=dice(0.25, 0.7),
        viscosity=around(dice(0.5, 3.5)),
        sink=around(dice(0, 0.05)),
        rut=0.0 if liquid else around(dice(0.01, 0.07)),
        on_wheels=(soft,),
    )


def _wave(dice: Dice, slowest: float, fastest: float) -> Formula:
    return sin(dice.scale(slowest, fastest) * tick + dice(0, 2 * math.pi))


def _weather(dice: Dice) -> Effect:
    """Forces that swell and fade, and grow with speed."""
    strength = (1 + _wave(dice, 0.003, 0.008)) * (0.2 + tanh(0.1 * speed))
    return Effect(
        push=gravity * (dice(0, 0.3) * strength * _wave(dice, 0.004, 0.07) - dice(0, 0.05)),
        lift=dice.maybe(0.3, 0, 0.25) * gravity * strength * _wave(dice, 0.01, 0.04),
        twist=dice(0, 0.4) * strength * _wave(dice, 0.004, 0.04),
        drag=dice(0.02, 0.15),
        drain=dice(0.005, 0.03),
    )


def _add_trap(dice: Dice, biome: Biome) -> Biome:
    """A hazard that punishes haste or dawdling, on a hidden clock."""
    period = int(dice(400, 1000))
    clock = Clock(period, int(period * dice(0.15, 0.33)), int(dice(0, period)))
    if dice.chance(0.7):
        threshold = dice.scale(0.25, 2.5)
        gate = Effect(Phase.ON, faster_than=threshold)
        severity = ramp(dice(1.2, 2) * (speed - threshold), dice(3, 6))
    else:
        threshold = dice(0.6, 1.6)
        gate = Effect(Phase.ON if dice.chance(0.6) else Phase.ALWAYS, up_to=threshold)
        severity = ramp(1 - speed / threshold)
    force = 1 + severity
    on_body = replace(
        gate,
        push=-dice.maybe(0.5, 0.3, 2.8 if gate.when == Phase.ON else 1.0) * force * heading,
        lift=gravity
        * force
        * (dice(0.05, 0.28) if dice.chance(0.25) else -dice.maybe(0.6, 0, 0.8)),
        twist=(dice(-1, 1) if dice.chance(0.3) else dice(-0.3, 0.3)) * force,
        drag=dice.maybe(0.5, 0.3, 1.3) * force,
        vertical_drag=dice.maybe(0.5, 0.3, 1.3),
        pitch_drag=dice.maybe(0.5, 0.3, 1.3),
        drain=dice.maybe(0.5, 0.1, 1) * (0.3 + severity * severity),
    )
    on_wheels = replace(
        gate, sinkage=0.4 * force, drag=dice(2, 12) * force, suction=dice(0, 0.7) * force
    )
    spring = Effect(
        Phase.ON if dice.chance(0.5) else Phase.OFF, up_to=0.2, fixed_drain=-dice(0.5, 2.5)
    )
    return replace(
        biome,
        clock=clock,
        on_body=(*biome.on_body, on_body, *([spring] if dice.chance(0.2) else [])),
        on_wheels=(*biome.on_wheels, *([on_wheels] if dice.chance(0.3) else [])),
    )
