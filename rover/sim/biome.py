"""What a biome is made of. `biomes.py` lists the contest's, and `invent.py` composes new ones."""

import math
from dataclasses import dataclass
from enum import IntEnum

from rover.sim.formula import Signal, Value, formula

Range = float | tuple[float, float]  # a pair is drawn uniformly for each zone

# What formulas may read.
tick = formula(Signal.TICK)
velocity = formula(Signal.VELOCITY)
speed = formula(Signal.SPEED)
heading = formula(Signal.HEADING)
gravity = formula(Signal.GRAVITY)
penetration = formula(Signal.PENETRATION)
wetness = formula(Signal.WETNESS)
viscosity = formula(Signal.VISCOSITY)
sink = formula(Signal.SINK)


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


@dataclass(frozen=True)
class Biome:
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
