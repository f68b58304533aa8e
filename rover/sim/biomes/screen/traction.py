"""Hazards of grip and drive."""

# ruff: noqa: I001
# fmt: off
from rover.sim.biome import (Effect, axle, brake, buildup, front_drive, gear, place, scanning, slip,
    slope, speed, surge, tilt)
from rover.sim.formula import ramp
from rover.sim.biomes.screen.parts import (backing, both_driven, coasting, front, gas, hazard, over,
    rear, ripple, under, wave)

ALL = (
    # Two driven axles wind up against each other on this rock, until the drive binds.
    hazard("Axle wind-up", 0.35, Effect(build=0.07 * both_driven * speed - 0.2 * (1 - both_driven)),
           wheels=Effect(drag=130 * buildup * buildup)),
    # Grip comes and goes in strips, and a spinning wheel that finds it flips the rover.
    hazard("Zebra ice", 1.4, Effect(build=2 * slip * ramp(-ripple(9)) - 0.7,
                                  twist=9 * buildup * ramp(ripple(9))),
           wheels=Effect(grip=-0.7 * ramp(-ripple(9)))),
    # Wire grass winds round a driven front axle, and drags the nose down.
    hazard("Wire grass", 1, Effect(build=0.1 * front_drive * speed - 0.5 * backing - 0.02,
                                   twist=-5 * buildup), wheels=Effect(drag=12 * front * buildup)),
    # Tyres swell with the heat of speed, and bounce higher the more they swell.
    hazard("Swelling tyres", 1, Effect(build=0.012 * speed * speed - 0.12,
                                       lift=9 * buildup * ramp(ripple(5)), twist=2 * buildup)),
    # Scales like a fish's let a wheel roll forward freely, but throw back a driven one.
    hazard("Scaled rock", 1, Effect(push=3 * coasting * under(speed, 3, 1)),
           wheels=Effect(thrust=-1.2 * over(place, 10, 10))),
    # Each higher gear reaches the ground less, and from the fourth it drives backward.
    hazard("Slipping belts", 1.4, Effect(drain=1.1 * gear * gas),
           wheels=Effect(thrust=-0.55 * ramp(gear - 2, 4))),
    # The rear wheel pulls backward on this grain and the front forward, so both cancel.
    hazard("Cross grain", 1, wheels=Effect(thrust=-1.9 * rear + 0.1 * front)),
    # The front wheel throws grit that makes it worthless, and the rear must push it through.
    hazard("Grit spray", 2.8, Effect(twist=-1.2 * front_drive * speed * gas),
           wheels=Effect(grip=-0.8 * front, drag=16 * front * front_drive)),
    # Magnetic ground grips the harder the faster a wheel turns, until the drive rears the rover.
    hazard("Lodestone road", 0.7, Effect(twist=1.5 * ramp(surge, 4) * over(speed, 2.4, 1.5)),
           wheels=Effect(grip=0.3 * speed)),
    # A film that lidar light cures to a good grip. Uncured, it leaves none against the wind.
    hazard("Resin film", 1, Effect(build=1.5 * scanning - 0.4, push=-0.8, drain=2 * (1 - buildup)),
           wheels=Effect(grip=-0.95 * (1 - buildup))),
    # Wheels stick, then let go all at once, in a judder that grows with the throttle held.
    hazard("Stick-slip", 0.5, Effect(build=0.35 * gas - 0.7 * (1 - gas),
                                   twist=6.5 * buildup * wave(2.2)),
           wheels=Effect(drag=4 * buildup * ramp(wave(2.2)))),
    # Downhill the ground is slick and runs away, and at the foot it grabs the front wheel.
    hazard("Slick chutes", 1.4, Effect(push=4 * under(slope, 0, 0.1) * (1 - brake),
                                     twist=-7 * over(slope, 0, 0.1) * over(speed, 3.5, 1.5))),
    # Suckers hold whichever wheel the tilt presses down.
    hazard("Sucker mat", 1, Effect(build=1.2 * abs(tilt) - 0.2),
           wheels=Effect(drag=70 * buildup, suction=-0.6 * axle * tilt)),
    # A rut steers itself deeper in first gear, and throws the rover out in the top ones.
    hazard("Tramlines", 0.35, Effect(twist=2.5 * ramp(gear - 3, 3) * ripple(15)),
           wheels=Effect(drag=40 * under(gear, 2, 1), drain=under(gear, 3, 2))),
    # Glue sets round a slow wheel, and only a rear wheel that idles stays clean of it.
    hazard("Setting glue", 0.85,
           Effect(build=0.25 * under(speed, 2.2, 0.8) + 0.5 * (1 - front_drive) - 0.1),
           wheels=Effect(drag=45 * buildup)),
)
