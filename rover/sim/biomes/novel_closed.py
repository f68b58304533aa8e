"""DO NOT READ THIS FILE if you work on training, or on the worlds that training plays.

It is the closed half of the `novel` split, for final reports only. Its scores are worth something
only while no recipe has been shaped by what is in it. It is frozen, and never trained on.

A model designed these biomes one by one. They have numbers for names, since reports print names.
"""

from rover.sim.biome import (
    Biome,
    Effect,
    aloft,
    axle,
    buildup,
    front_drive,
    gravity,
    pitch,
    place,
    revs,
    slip,
    speed,
    temperature,
    throttle,
    tick,
    tilt,
)
from rover.sim.biomes.novel_open import onset
from rover.sim.formula import ramp, sin


# fmt: off
def _dense_air() -> Biome:
    """Dense air that gets under a raised nose, and turns the rover over once it flies."""
    pressure = 0.05 * onset * speed * speed
    return Biome(
        "Closed 1", grip=(1, 1.15), ambient=(-30, -15), transfer=(1.3, 1.6), solar=(0.5, 0.8),
        on_body=(
            Effect(
                lift=gravity * pressure * ramp(0.3 + 3 * pitch),
                twist=pressure * (0.3 + 4 * ramp(aloft, 0.4)),
            ),
        ),
    )


def _thaw() -> Biome:
    """Frozen ground that thaws under a warm engine. Speed heats it, and the mud takes all grip."""
    thawed = ramp((temperature - 35) / 30)
    return Biome(
        "Closed 2", grip=(0.85, 1), ambient=(-10, 5), transfer=(0.5, 0.7), solar=(1.3, 1.7),
        on_body=(Effect(heat=11 * abs(throttle) - 5.5),),
        on_wheels=(Effect(grip=-thawed, drag=5 * thawed),),
    )


def _salt_pan() -> Biome:
    """Thin salt over slush. It swallows a slow rover, and breaks up under a fast one."""
    lag, excess = ramp(2.3 - speed), onset * ramp(speed - 3.8, 2)
    return Biome(
        "Closed 3", grip=(0.9, 1.05), ambient=(-15, 0), transfer=(1.1, 1.4), solar=(1.6, 2),
        on_body=(Effect(drain=5 * lag, twist=-2.4 * excess, lift=0.2 * gravity * excess),),
    )


def _powder() -> Biome:
    """Powder that a driven front wheel piles up before itself. Rear drive rolls over it."""
    return Biome(
        "Closed 4", grip=(0.85, 1), ambient=(-35, -20), transfer=(0.6, 0.8), solar=(0.5, 0.8),
        on_body=(Effect(build=0.5 * front_drive * abs(throttle) - 0.15),),
        on_wheels=(Effect(drag=8 * buildup * (1 + axle), thrust=-buildup * buildup),),
    )


def _quake() -> Biome:
    """Marsquakes that swell and die away, and shake a moving rover off its wheels."""
    shaking = onset * ramp(2.5 * (sin(0.0115 * tick) - 0.55)) * ramp(speed - 1.8, 2.5)
    return Biome(
        "Closed 5", grip=(0.9, 1.05), ambient=(-55, -40), transfer=(0.9, 1.1), solar=(0.9, 1.3),
        on_body=(
            Effect(
                twist=2.2 * shaking * sin(0.09 * tick), lift=gravity * shaking * sin(0.13 * tick),
            ),
        ),
    )


def _singing() -> Biome:
    """A dune that hums along with a racing engine, louder and louder, until it tosses the rover."""
    return Biome(
        "Closed 6", grip=(0.75, 0.9), ambient=(-20, -5), transfer=(0.6, 0.8), solar=(1, 1.4),
        on_body=(
            Effect(
                build=1.2 * (revs - 0.75),
                twist=4 * buildup * sin(0.07 * tick), lift=0.6 * gravity * buildup * buildup,
            ),
        ),
    )


def _silt() -> Biome:
    """Wet silt that sets hard around a spinning wheel, and takes the battery to break."""
    return Biome(
        "Closed 7", grip=(0.45, 0.55), ambient=(-15, 0), transfer=(1.6, 2), solar=(0.4, 0.7),
        on_wheels=(Effect(drain=1.5 * slip * ramp(speed - 1.5, 3), drag=slip),),
    )


def _washboard() -> Biome:
    """Buried ripples, two wheelbases long, that throw a quick rover's wheels up in turn."""
    return Biome(
        "Closed 8", grip=(0.95, 1.1), gravity=(0.85, 0.95), ambient=(-55, -40),
        transfer=(0.9, 1.1), solar=(1, 1.4),
        on_wheels=(Effect(suction=1.7 * onset * ramp(speed - 2.8, 3) * sin(2.4 * place)),),
    )


def _blueberries() -> Biome:
    """Ever deeper haematite beads. Only wheels pressed down by nose-up tilt bite through."""
    loose = ramp(place / 14) * (1 - ramp(tilt))
    return Biome(
        "Closed 9", grip=(0.7, 0.85), ambient=(-50, -35), transfer=(0.8, 1), solar=(1.1, 1.5),
        on_wheels=(Effect(grip=-0.97 * loose, drag=2 * loose),),
    )


def _crack() -> Biome:
    """Crust that a crack follows the rover through, and grips it. It closes at a crawl."""
    cracked = ramp(2.5 * (buildup - 0.6))
    return Biome(
        "Closed 10", grip=(0.95, 1.1), ambient=(-45, -25), transfer=(0.8, 1), solar=(1, 1.4),
        on_body=(
            Effect(
                build=0.17 - 0.8 * ramp(1 - speed / 2), drain=7 * cracked * ramp(speed),
                drag=0.8 * cracked,
            ),
        ),
    )


def _flutter() -> Biome:
    """A crosswind that feeds any rocking of a fast rover instead of damping it."""
    return Biome(
        "Closed 11", grip=(0.9, 1.05), ambient=(-70, -55), transfer=(1.2, 1.5), solar=(0.7, 1),
        on_body=(Effect(pitch_drag=-1.8 * onset * ramp(speed - 3, 2.5)),),
    )


def _grit() -> Biome:
    """Grit that works into the tilt flywheel with each use, until it shakes the rover over."""
    return Biome(
        "Closed 12", grip=(0.9, 1.05), ambient=(-50, -30), transfer=(0.8, 1), solar=(0.5, 0.8),
        on_body=(
            Effect(build=0.7 * abs(tilt) - 0.05, twist=3.6 * buildup * sin(0.05 * tick)),
        ),
    )


BIOMES = (
    _dense_air(), _thaw(), _salt_pan(), _powder(), _quake(), _singing(), _silt(), _washboard(),
    _blueberries(), _crack(), _flutter(), _grit(),
)
# fmt: on
