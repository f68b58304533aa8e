"""The open half of the `novel` split, for screening. It is frozen, and never trained on.

A model designed these biomes one by one. Do not copy them into a generator: a score here would
then say nothing about hazards that a policy has not met.
"""

from rover.sim.biome import (
    Biome,
    Clock,
    Effect,
    Phase,
    brake,
    buildup,
    front_drive,
    gear,
    gravity,
    heater,
    pitch,
    place,
    slope,
    speed,
    throttle,
    tilt,
)
from rover.sim.formula import above, ramp, sin

onset = ramp((place - 4) / 20)  # lets a hazard be felt before it is at full strength


# fmt: off
def _rime() -> Biome:
    """Dry-ice fog that coats the engine and chills it to a stop, unless the heater sheds it."""
    return Biome(
        "Rime fog", grip=(0.7, 0.85), ambient=(-100, -85), transfer=(0.8, 1), solar=(0.1, 0.2),
        scan_reach=8, on_body=(Effect(heat=-(3 + 0.9 * speed) * (1 - 0.85 * heater)),),
    )


def _clay() -> Biome:
    """Clay that cakes on driven wheels until they hold nothing. Rolling freely sheds it."""
    return Biome(
        "Caking clay", grip=(0.8, 0.95), ambient=(-30, -15), transfer=(1, 1.3), solar=(0.6, 0.9),
        on_body=(Effect(build=0.6 * abs(throttle) - 0.5),),
        on_wheels=(Effect(grip=-buildup * buildup, drag=6 * buildup * buildup),),
    )


def _static() -> Biome:
    """Dust that charges a fast rover, and leaks more and more of its battery. Braking earths it."""
    return Biome(
        "Static dust", grip=(0.9, 1.05), ambient=(-50, -35), transfer=(0.7, 0.9), solar=(0.3, 0.5),
        on_body=(
            Effect(build=0.016 * speed * speed - 0.08 - 0.6 * brake, drain=7 * buildup * buildup),
        ),
    )


def _ribs() -> Biome:
    """Ribs of hard crust every 9 m, each taller than the last, that trip a fast rover."""
    rib = above(sin(0.7 * place - 2), 0.8) * ramp(place / 25)
    return Biome(
        "Crust ribs", grip=(1, 1.15), ambient=(-45, -30), transfer=(0.8, 1), solar=(1.1, 1.5),
        on_body=(Effect(twist=-0.4 * rib * speed * speed, drag=0.8 * rib),),
    )


def _magnetite() -> Biome:
    """A field that pulls a moving hull further the way it already leans."""
    return Biome(
        "Magnetite", grip=(0.95, 1.1), ambient=(-65, -50), transfer=(0.9, 1.2), solar=(0.9, 1.2),
        on_body=(Effect(twist=9 * onset * pitch * ramp(speed - 2.3, 4)),),
    )


def _field_reversal() -> Biome:
    """A crustal field that weakens the tilt control, then turns it against the driver."""
    return Biome(
        "Field reversal", grip=(0.9, 1.05), ambient=(-60, -45), transfer=(0.9, 1.1),
        solar=(1, 1.3), on_body=(Effect(twist=-2.6 * tilt * ramp(place / 25)),),
    )


def _glaze() -> Biome:
    """A tacky glaze that holds the rear wheel, so that its drive rears the rover up."""
    rearing = throttle * (1 - front_drive) * ramp(place / 30)
    return Biome(
        "Tacky glaze", grip=(1.1, 1.25), ambient=(0, 15), transfer=(0.9, 1.1), solar=(1.2, 1.6),
        on_body=(Effect(twist=5.6 * rearing),),
    )


def _salt_mist() -> Biome:
    """Salt mist that shorts the battery through every gear above second."""
    return Biome(
        "Salt mist", grip=(0.8, 0.95), ambient=(-25, -10), transfer=(1.4, 1.8), solar=(0.3, 0.5),
        on_body=(Effect(drain=2.6 * ramp(gear - 2, 3)),),
    )


def _scree() -> Biome:
    """Scree that slides away under a rover that powers downhill, and pitches it forward."""
    sliding = ramp(-12 * slope) * abs(throttle) * ramp(speed - 2, 2)
    return Biome(
        "Scree", grip=(0.75, 0.9), ambient=(-55, -35), transfer=(0.9, 1.1), solar=(0.9, 1.3),
        on_body=(Effect(push=1.5 * sliding, twist=-2.2 * sliding),),
    )


def _katabatic() -> Biome:
    """A wind from behind that runs away with the rover, and lifts its tail at speed."""
    excess = onset * ramp(speed - 4.2, 4)
    return Biome(
        "Katabatic run", grip=(0.8, 0.95), ambient=(-80, -65), transfer=(1.1, 1.4), solar=(0.7, 1),
        wind=(22, 28), on_body=(Effect(lift=0.2 * gravity * excess, twist=-1.2 * excess),),
    )


def _jets() -> Biome:
    """Carbon dioxide jets that fire every three seconds, and get under the tail of a fast rover."""
    excess = onset * ramp(speed - 2.5, 2.5)
    return Biome(
        "Spider jets", grip=(0.8, 0.95), gravity=(0.85, 0.95), ambient=(-90, -75),
        transfer=(0.8, 1), solar=(1.8, 2.2), clock=Clock(190, 40, 0),
        on_body=(
            Effect(Phase.ON, lift=gravity * (0.3 + 0.35 * excess), twist=-0.3 - 1.1 * excess),
        ),
    )


def _solar_storm() -> Biome:
    """Bursts from the sun that reverse the motors, and burn the battery of a driver who insists."""
    return Biome(
        "Solar storm", grip=(0.9, 1.05), ambient=(-40, -25), transfer=(0.8, 1), solar=(2.4, 3),
        clock=Clock(310, 100, 60), on_wheels=(Effect(Phase.ON, thrust=-1.8),),
        on_body=(Effect(Phase.ON, drain=16 * abs(throttle)),),
    )


BIOMES = (
    _rime(), _clay(), _static(), _ribs(), _magnetite(), _field_reversal(), _glaze(), _salt_mist(),
    _scree(), _katabatic(), _jets(), _solar_storm(),
)
# fmt: on
