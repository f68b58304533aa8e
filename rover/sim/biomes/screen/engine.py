"""Hazards that heat, chill or stop the engine."""

# ruff: noqa: I001
# fmt: off
from rover.sim.biome import (Effect, brake, buildup, front_drive, gear, heater, pitch, pitch_rate,
    revs, speed, temperature, throttle)
from rover.sim.formula import ramp
from rover.sim.biomes.screen.parts import gas, hazard, over, ripple, under, wave

ALL = (
    # Oxidising dust burns on a hot engine, which makes it hotter still.
    hazard("Perchlorate", 2, Effect(heat=gas * (5 + 22 * over(temperature, 45, 30)) - 6 * (1 - gas),
                                    drain=5 * over(temperature, 80, 30))),
    # Dust chokes the intake by the revs, until the engine stops. Idling clears it.
    hazard("Choking dust", 0.35, Effect(build=0.6 * revs * gas - 0.08 - 0.4 * (1 - gas),
                                     stall=buildup - 0.9, drag=3 * buildup, drain=5 * buildup)),
    # The heater's coil sets off methane, whose blasts kick the tail up.
    hazard("Methane seep", 1.4, Effect(twist=-7 * heater * over(ripple(14), 0, 0.5), heat=-1)),
    # Oil gels in the cold, and only hard revving in a low gear keeps it warm.
    hazard("Gelled oil", 2, Effect(heat=9 * revs - 4.5 * gear),
           wheels=Effect(drag=60 * under(temperature, 25, 30),
           drain=2 * under(temperature, 25, 30))),
    # A thick, hot air that only the wind of driving carries off, and that high gears stoke.
    hazard("Still furnace", 0.98, Effect(heat=9 + 1.5 * gear * gear - 5.5 * speed,
                                      drain=6 * over(temperature, 70, 30))),
    # Fuel runs from the pickup while the nose is up, and the engine starves on long climbs.
    hazard("Fuel starvation", 2, Effect(build=1.5 * over(pitch, 0, 0.1) * gas - 0.5,
           drain=5 * buildup), wheels=Effect(thrust=-1.6 * buildup)),
    # The air is a fuel. The engine runs on by itself at speed, and only the brake checks it.
    hazard("Runaway engine", 1, Effect(build=0.4 * over(speed, 3, 1) - 1.2 * brake,
           push=6 * buildup, twist=2.5 * buildup)),
    # Backfires grow with the engine's heat, and each one bucks the rover.
    hazard("Backfire", 0.7, Effect(heat=6 * heater, twist=9 * gas * over(temperature, 35, 30)
                                 * ramp(wave(1.7)))),
    # Jolts shake a frozen plug loose and stop the engine, on a slope of ice.
    hazard("Loose plug", 2.8, Effect(stall=abs(pitch_rate) * speed - 2, heat=-1.2 * gear,
                                   drain=5 * under(abs(throttle), 1, 1) * over(gear, 2, 1))),
    # Spray from the wheels quenches the engine, by the square of the speed.
    hazard("Cryogenic ford", 5.6, Effect(heat=-1.6 * speed * speed + 2 * heater), liquid=True,
           crawl=0.7),
    # The cooling fan is geared to the front axle's drive, and is in the way of the rear's.
    hazard("Blocked radiator", 2, Effect(heat=40 * gas * (1 - front_drive) - 2,
                                         drain=4 * over(temperature, 90, 20))),
    # The engine bears only a narrow band of heat, and the ground's warmth comes and goes.
    hazard("Warped block", 2, Effect(heat=4 * heater + 3 * ripple(40) - 1,
                                     drain=10 * gas * over(abs(temperature - 25), 15, 20))),
    # Pockets of inert gas smother an engine under load, but spare one that idles through.
    hazard("Argon pockets", 1.4, Effect(build=1.6 * gas * over(ripple(16), 0.3, 0.2) - 0.3,
                                      stall=buildup - 0.85, drain=8 * buildup, drag=buildup)),
    # The ground bakes a hull by the second, so there is no heat to spare and no time to lose.
    hazard("Hot plate", 2.8, Effect(heat=10 * heater + 9 * under(speed, 2.6, 1),
                                  drain=8 * over(temperature, 50, 20))),
)
