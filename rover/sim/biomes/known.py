"""The contest's 20 known biomes: 8 plain anchors, and 12 with hazards."""

import math
from dataclasses import replace

from rover.sim.biome import (
    Biome,
    Clock,
    Effect,
    Phase,
    gravity,
    heading,
    penetration,
    sink,
    speed,
    tick,
    velocity,
    viscosity,
    wetness,
)
from rover.sim.formula import above, ramp, sin, tanh

ON, OFF = Phase.ON, Phase.OFF
pace = tanh(0.1 * speed)

# fmt: off
FIRM = Biome("Firm", grip=1, ambient=(-65, -35), transfer=(0.9, 1.1), solar=(0.9, 1.4))

SAND = Biome(
    "Sand", grip=(0.29, 0.452), ambient=(-25, -5), transfer=(0.55, 0.8), solar=(0.25, 0.5),
    drain_factor=(1.25, 1.9), crawl=0.65, sink=(0.018, 0.053), rut_per_sink=1.5,
    on_wheels=(
        Effect(sinkage=sink * (1 + speed), drag=4.5, suction=0.06, drain=0.025 + 0.018 * speed),
    ),
    on_body=(Effect(push=(0.8 + 0.55 * sin(0.071 * tick)) / 12, lift=-0.05 * gravity, drag=0.45),),
)

ICE = Biome(
    "Ice", grip=(0.126, 0.266), ambient=(-105, -75), transfer=(1.6, 2.1), solar=(2.2, 3),
    crawl=0.18,
)

MUD = Biome(
    "Mud", grip=(0.175, 0.304), ambient=(-55, -30), transfer=(1.2, 1.6), solar=(0.55, 0.9),
    drain_factor=(1.5, 2.5), crawl=0.5, viscosity=(1.5, 5.5), rut=0.012, rut_per_viscosity=0.003,
    on_wheels=(Effect(drag=2.4 * viscosity, suction=0.1, drain=0.05 + 0.025 * speed),),
    on_body=(Effect(drag=1.15, vertical_drag=0.35, fixed_drain=0.004 * speed),),
)

WIND = Biome("Wind", grip=1, ambient=(-90, -55), transfer=(1.9, 2.5), solar=(0.65, 1), wind=(5, 15))

LIGHT = Biome(
    "Light", grip=1, gravity=(0.45, 0.7), ambient=(-70, -40), transfer=(0.65, 0.9),
    solar=(1.2, 1.7),
)

CRUST = Biome(
    "Crust", grip=(0.84, 1.12), ambient=(-45, -20), transfer=(0.7, 0.95), solar=(1.1, 1.6),
    crawl=1.1, rut=(0.037, 0.077), rut_threshold=0.008,
    on_wheels=(Effect(drag=1.4 * above(penetration, 0.012)),),
)

WATER = Biome(
    "Water", grip=(0.098, 0.154), ambient=(-35, -12), transfer=(4, 5.5), solar=(0.25, 0.5),
    drain_factor=(1.15, 1.6), liquid=True, crawl=0.25, viscosity=(0.55, 1.35),
    on_wheels=(Effect(drag=3.8 * viscosity * wetness, drain=wetness * (0.08 + 0.04 * speed)),),
)


def _collapses() -> tuple[Biome, Biome, Biome]:
    """While on, the ground gives way under anything that moves."""
    wheel_excess, excess = ramp(1.6 * (speed - 0.55), 6), ramp(1.4 * (speed - 0.55), 5)
    caving = Effect(
        ON, faster_than=0.55, sinkage=0.3 + 0.55 * wheel_excess, drag=9 * (1 + wheel_excess),
        suction=0.9 + 0.5 * wheel_excess, drain=0.1 + 0.16 * wheel_excess,
    )
    first = Biome(
        "Collapse A", grip=(0.95, 1.05), ambient=(5, 17), transfer=(1.1, 1.4), solar=(1.4, 1.8),
        crawl=1.1, scan_cost=1.3, scan_reach=8.4, rut=(0.045, 0.057), rut_threshold=0.008,
        clock=Clock(480, 110, 0), relief=(0.8, 1, 1, 0.6), on_wheels=(caving,),
        on_body=(Effect(ON, faster_than=0.55, lift=-gravity * (0.55 + 0.3 * excess)),),
    )
    second = replace(first, name="Collapse B", clock=Clock(600, 130, 200))
    third = replace(
        first, name="Collapse C", grip=(1.22, 1.36), gravity=(0.74, 0.82), ambient=(26, 38),
        transfer=(2.4, 2.9), solar=(2.3, 2.7), viscosity=(0.45, 0.65), clock=Clock(820, 175, 410),
        relief=(0.62, 1, 2.1, 0.45), on_wheels=(caving, Effect(drag=2.8 * viscosity)),
    )
    return first, second, third


def _frost() -> Biome:
    """Freezes a slow rover to the ground."""
    freeze = ramp(1 - speed / 0.85)
    return Biome(
        "Frost", grip=(0.85, 1), ambient=(-70, -60), transfer=(1.6, 2), solar=(0.9, 1.2),
        drain_factor=(1.05, 1.2), crawl=0.18, scan_cost=1.17, scan_reach=9.6, relief=(0.9, 1, 1, 1),
        on_wheels=(Effect(drag=14 * freeze, drain=0.09 * freeze),),
        on_body=(Effect(push=-2.2 * freeze * heading, fixed_drain=0.05 * freeze),),
    )


def _lift() -> Biome:
    """While on, lifts a moving rover and throws it on its back."""
    excess = ramp(1.4 * (speed - 0.7), 4)
    return Biome(
        "Lift", grip=(0.68, 0.8), gravity=(0.55, 0.65), ambient=(-52, -40), transfer=(0.75, 0.95),
        solar=(1.35, 1.7), scan_cost=1.69, scan_reach=8.4, clock=Clock(690, 165, 120),
        relief=(1.3, 1, 1.8, 1), on_wheels=(Effect(ON, suction=0.72),),
        on_body=(
            Effect(
                ON, faster_than=0.7, lift=gravity * (0.3 + 0.22 * excess), twist=1.1 + 0.9 * excess,
            ),
        ),
    )


GAPS = Biome(
    "Gaps", grip=(1.15, 1.25), gravity=(0.92, 0.98), ambient=(-42, -34), transfer=(0.9, 1.1),
    solar=(1.2, 1.4), ledges=True, scan_cost=0.26, relief=(0.55, 0.55, 0.3, 0.3),
)

_ROLLING = Effect(drag=0.1, suction=0.006, drain=0.004 + 0.002 * speed)


def _gusts() -> Biome:
    """A wind that swells and pulses."""
    slow, fast = 0.0044 * tick + 0.011 * velocity, 0.031 * tick + 0.073 * velocity
    swell, beat = (1 + sin(slow)) / 2, (1 + sin(fast)) / 2
    pulse = beat * beat
    stormy, moving = above(swell, 0.5), above(speed, 0.25)
    return Biome(
        "Gusts", grip=(0.897, 1.07), gravity=(1.05, 1.13), ambient=(-55, -40), transfer=(0.6, 0.8),
        solar=(0.1, 0.16), drain_factor=(1.35, 1.6), wind=(4, 6), scan_cost=1.95, scan_reach=8.4,
        relief=((0.8, 0.95), 0.5, (0.5, 0.65), (0.3, 0.35)),
        on_wheels=(replace(_ROLLING, drag=0.12),),
        on_body=(
            Effect(
                push=-gravity * (
                    0.02 * (1 - swell)
                    + 0.35 * swell * (0.08 + 0.3 * pace * pace) * sin(slow + 1.2)
                    + swell * pulse * (0.05 + 0.18 * pace) * sin(fast + 0.9)
                    + (0.03 + 0.1 * pace) * sin(slow / 2 + 0.6)
                ),
                twist=-gravity * swell * (
                    0.22 * (0.05 + 0.18 * pace) * sin(slow + (1.5 + math.pi / 2))
                    + pulse * (0.03 + 0.1 * pace) * sin(fast + 0.6)
                ),
                drag=0.04 + 0.02 * swell + 0.02 * pace,
                vertical_drag=0.04 + 0.02 * swell,
                pitch_drag=0.045 - 0.02 * swell + 0.01 * pace,
                drain=(1 - stormy) * (0.005 + 0.003 * pace)
                + stormy * (moving * (0.014 + 0.03 * pace * pace) + 0.018 * (1 - moving)),
            ),
        ),
    )


def _bog() -> Biome:
    """Soft ground that heaves."""
    slow, fast = 0.0045 * tick + 0.012 * velocity, 0.035 * tick + 0.085 * velocity
    swell, beat = (1 + sin(slow)) / 2, (1 + sin(fast)) / 2
    hurry = (1 + tanh(5 * pace - 1.25)) / 2
    surge = swell * hurry * (1 + beat * beat) / 2
    depth = 28 * penetration
    return Biome(
        "Bog", grip=(0.231, 0.33), gravity=(0.95, 1.05), ambient=(-25, -10), transfer=(2.2, 2.7),
        solar=(0.05, 0.09), drain_factor=(1.6, 2.05), crawl=0.5, viscosity=(1.4, 3),
        sink=(0.014, 0.034), scan_cost=1.95, scan_reach=8.4, rut=0.012, rut_per_viscosity=0.003,
        relief=((1.35, 1.65), (0.6, 0.8), (0.4, 0.55), (0.3, 0.35)),
        on_wheels=(
            Effect(
                sinkage=sink * (1 + 1.8 * tanh(0.2 * speed)),
                drag=0.28 + 1.6 * viscosity * (1 + depth) + 0.1 * depth,
                suction=0.03 + 0.09 * depth,
                drain=0.015 + 0.2 * depth + 0.005 * speed,
            ),
        ),
        on_body=(
            Effect(
                push=-gravity * (
                    (1 - swell) * (0.02 + 0.04 * hurry)
                    + (0.04 + 0.12 * abs(sin(slow)) + 0.08 * pace)
                    * sin(0.021 * tick + 0.049 * velocity)
                ) - heading * (swell * pace * (0.08 + 0.16 * hurry) + surge * (0.1 + 0.14 * pace)),
                twist=(1 - swell) * (0.1 + 0.3 * pace) - swell * (0.2 + 0.4 * pace)
                + surge * (0.3 + 0.35 * pace) * sin(fast + 0.8),
                drag=0.05 + 0.04 * swell + 0.02 * pace,
                vertical_drag=0.04 + 0.02 * swell,
                pitch_drag=0.03 + 0.02 * swell,
                fixed_drain=0.008,
                drain=swell * (0.012 + 0.028 * hurry) + surge * (0.014 + 0.02 * pace)
                + (1 - swell) * (0.006 + 0.004 * pace) + 0.012 * ramp(0.25 - pace),
            ),
        ),
    )


_CALM = Effect(OFF, drag=0.03 + 0.02 * pace, vertical_drag=0.03, pitch_drag=0.03)


def _heavy() -> Biome:
    """While on, crushes the rover and drains it for moving."""
    excess = ramp(1.5 * (speed - 0.3), 5)
    return Biome(
        "Heavy", grip=(0.998, 1.103), gravity=(0.85, 0.95), ambient=(-70, -55),
        transfer=(0.5, 0.65), solar=(0.04, 0.07), drain_factor=(1.1, 1.25), wind=(0.5, 1),
        scan_cost=1.95, scan_reach=8.4, clock=Clock(720, 150, 170),
        relief=((0.65, 0.8), 0.5, (0.8, 1), (0.4, 0.5)), on_wheels=(_ROLLING,),
        on_body=(
            Effect(
                ON, lift=-3.8 * gravity, twist=(0.05 + 0.35 * pace) * heading,
                vertical_drag=1.2, pitch_drag=0.9,
            ),
            Effect(
                ON, faster_than=0.3, drag=2, drain=0.3 + 0.9 * excess * excess,
                push=-(2.5 + 2 * excess) * heading + 0.6 * pace * sin(0.013 * tick + 0.6),
            ),
            Effect(ON, up_to=0.3, drag=0.8, drain=0.012),
            replace(_CALM, push=-0.018 * gravity, drain=0.005 + 0.003 * pace),
        ),
    )


def _hot_pool() -> Biome:
    """While on, churns, and charges a rover that keeps still."""
    depth = 20 * penetration
    return Biome(
        "Hot pool", grip=(0.396, 0.54), gravity=(0.9, 1), ambient=(48, 60), transfer=(3.4, 4),
        solar=(0.12, 0.18), drain_factor=(1.25, 1.5), liquid=True, crawl=0.25, viscosity=(0.6, 1.4),
        wind=(0.2, 0.7), scan_cost=1.95, scan_reach=8.4, clock=Clock(700, 180, 220),
        relief=((0.6, 0.75), 0.5, (0.4, 0.5), 0.3),
        on_wheels=(
            Effect(
                drag=0.2 + 1.4 * viscosity * (1 + depth) * wetness,
                suction=0.02 + 0.08 * depth * wetness,
                drain=0.008 + 0.004 * speed,
            ),
        ),
        on_body=(
            Effect(
                ON,
                push=-0.22 * pace * gravity * sin(0.013 * tick + 0.7),
                lift=-gravity * (0.12 + 0.25 * pace) * sin(0.017 * tick),
                twist=(0.05 + 0.35 * pace) * sin(0.015 * tick + 0.4),
                drag=1.9 + 1.2 * pace, vertical_drag=0.9, pitch_drag=1.2,
            ),
            Effect(ON, up_to=0.14, fixed_drain=-2.36),
            Effect(ON, faster_than=0.14, drain=0.35 + 0.85 * pace * pace),
            replace(_CALM, push=-0.014 * gravity, drain=0.006 + 0.004 * pace),
        ),
    )


def _slow_trap() -> Biome:
    """While on, seizes a slow rover. While off, charges a parked one."""
    lag = ramp(1 - speed / 1.1)
    calm = replace(_CALM, drag=0.04 + 0.02 * pace)
    return Biome(
        "Slow trap", grip=(1.02, 1.2), gravity=(0.55, 0.7), ambient=(-95, -80), transfer=(1.4, 1.7),
        solar=(0.04, 0.07), drain_factor=(1.2, 1.4), wind=(0.5, 1), scan_cost=1.95, scan_reach=8.4,
        clock=Clock(760, 210, 240), relief=((0.6, 0.75), (0.55, 0.7), (0.9, 1.1), (0.7, 0.9)),
        on_wheels=(_ROLLING,),
        on_body=(
            Effect(
                ON, up_to=1.1,
                push=-(0.6 + 2.8 * lag) * heading + (0.2 + 0.5 * lag) * sin(0.017 * tick + 0.6),
                twist=-(0.02 + 0.3 * lag) * heading, drag=0.8 + 1.5 * lag,
                vertical_drag=0.9, pitch_drag=0.9, drain=0.15 + 0.75 * lag * lag,
            ),
            Effect(
                ON, faster_than=1.1, push=-0.025 * gravity, drag=0.03, vertical_drag=0.9,
                pitch_drag=0.03, drain=0.005 + 0.004 * pace,
            ),
            replace(calm, up_to=0.2, push=-0.012 * gravity, fixed_drain=-0.8),
            replace(calm, faster_than=0.2, drain=0.006 + 0.004 * pace),
        ),
    )


def _fast_trap() -> Biome:
    """While on, seizes a fast rover."""
    excess, pace = ramp(1.8 * (speed - 0.6), 5), tanh(0.09 * speed)
    return Biome(
        "Fast trap", grip=(0.935, 1.1), gravity=(0.6, 0.75), ambient=(-80, -65),
        transfer=(0.55, 0.7), solar=(0.05, 0.08), drain_factor=(1.15, 1.35), wind=(0.8, 1.4),
        scan_cost=1.95, scan_reach=8.4, clock=Clock(800, 220, 190),
        relief=((1.5, 1.8), (0.8, 1), (0.6, 0.8), (1.8, 2.2)), on_wheels=(_ROLLING,),
        on_body=(
            Effect(
                ON, faster_than=0.6,
                push=-(2.2 + 2.8 * excess) * heading
                + (0.3 + 0.7 * excess) * sin(0.013 * tick + 0.6),
                lift=-0.15 * excess * gravity, twist=-(0.04 + 0.28 * excess) * heading,
                drag=0.8 + 1.2 * excess, vertical_drag=0.9, pitch_drag=0.9,
                drain=0.2 + 0.7 * excess * excess,
            ),
            Effect(
                ON, up_to=0.6, push=-0.02 * gravity, drag=0.04, vertical_drag=0.9,
                pitch_drag=0.03, drain=0.005 + 0.003 * pace,
            ),
            replace(
                _CALM, push=-0.03 * gravity, drag=0.025 + 0.02 * pace, drain=0.004 + 0.003 * pace,
            ),
        ),
    )


ANCHORS = (FIRM, SAND, ICE, MUD, WIND, LIGHT, CRUST, WATER)
TRAINING = (
    *_collapses(), _frost(), _lift(), GAPS, _gusts(), _bog(), _heavy(), _hot_pool(), _slow_trap(),
    _fast_trap(),
)
# fmt: on
KNOWN = ANCHORS + TRAINING
