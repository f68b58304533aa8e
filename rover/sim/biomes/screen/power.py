"""Hazards that take the battery, or give to it."""

# ruff: noqa: I001
# fmt: off
from rover.sim.biome import (Effect, battery, buildup, climb, dwell, front_drive, gear, heater,
    pitch, pitch_rate, place, scanning, slip, speed, temperature, throttle, wetness)
from rover.sim.formula import ramp, sin
from rover.sim.biomes.screen.parts import (backing, both_driven, coasting, flying, gas, hazard,
    over, ripple, under)

ALL = (
    # A field overcharges the battery of a fast rover, and a full one stops the engine.
    hazard("Overcharge", 0.7, Effect(fixed_drain=-1.6 * speed * over(speed, 3, 1) + 0.8 * heater,
                                   twist=6 * over(battery, 66, 8))),
    # Spinning wheels throw sparks from the ore, and each spark is the battery's.
    hazard("Spark ore", 2, wheels=Effect(drain=1.6 * slip * ramp(speed - 1.5, 5))),
    # Two driven wheels close a circuit through the ground.
    hazard("Live rail", 1, Effect(drain=9 * both_driven * abs(throttle))),
    # The rover is earthed through its wheels, and arcs whenever they leave the ground.
    hazard("Arc gap", 1, Effect(build=6 * flying - 0.7, drain=20 * buildup, lift=0.3 * speed)),
    # A climb costs many times its worth here, and a coasted descent pays a part back.
    hazard("Dynamo hills", 1.4, Effect(fixed_drain=26 * gas * ramp(climb, 2)
                                     - 3 * coasting * ramp(-climb))),
    # Radiation costs by the second and friction by the speed's cube, so one pace is cheapest.
    hazard("Hot ore", 1, Effect(drain=1.2 + 0.05 * speed * speed * speed)),
    # Bands of live ground lie between dead ones, and must be coasted over.
    hazard("Live bands", 1.4, Effect(drain=22 * gas * over(ripple(12), 0.3, 0.3))),
    # The shocks' generators run backward, so every jolt costs.
    hazard("Piezo gravel", 2.8, Effect(drain=9 * abs(pitch_rate) * over(speed, 1.5, 3),
                                     twist=0.5 * ripple(3))),
    # The battery is a poor one unless it is hot, and the heater is strong here.
    hazard("Cold cells", 2.0,
           Effect(heat=14 * heater - speed, drain=7 * gas * under(temperature, 88, 25))),
    # A weak battery starves the motors, and starved motors waste the battery.
    hazard("Brownout", 1.4, Effect(drain=0.9 * gear * gas),
           wheels=Effect(thrust=-0.85 * under(battery, 35, 20))),
    # A fuse that warms with unbroken throttle, and once blown leaks until the throttle is rested.
    hazard("Slow fuse", 1,
           Effect(build=0.3 * gas - 1.5 * (1 - gas) * under(buildup, 0.95, 0.1) - 0.05,
           drain=1.5 * buildup + 14 * over(buildup, 0.8, 0.1))),
    # Acid splashes up from the front wheel when it is driven.
    hazard("Acid puddles", 1.4, Effect(build=0.2 * front_drive * speed - 0.15, drain=8 * buildup)),
    # Mites of dust home in on a steady course, and lose a rover that backs up for a moment.
    hazard("Homing dust", 1.4, Effect(build=0.16 - 2.5 * backing, drain=12 * buildup * buildup)),
    # A beam of sunlight moves at a walk. Ahead of it, the dark costs by the metre.
    hazard("Sun patch", 2.8,
           Effect(fixed_drain=0.7 * ramp(place - 2.6 * dwell - 6, 18) - 0.4)),
    # Brine leaks into the battery's case, more so the deeper and faster the wheels run.
    hazard("Brine ford", 2.0, wheels=Effect(drain=1.1 * wetness * gas * gear), liquid=True,
           crawl=0.7),
    # A governor's coil resonates in the odd gears.
    hazard("Odd harmonics", 2, Effect(drain=13 * gas * ramp(sin(1.5708 * gear) * sin(1.5708 * gear))
                                      * over(gear, 1.5, 1) + 4 * over(gear, 3, 1))),
    # Off level, the cells' fluid uncovers the plates, and power drawn then is wasted.
    hazard("Dry plates", 2, Effect(drain=20 * gas * over(abs(pitch), 0.07, 0.12))),
    # Spores take root on a slow hull at once, and on a quick one whenever the lidar is dark.
    hazard("Spore cloud", 1.4, Effect(build=0.5 * under(speed, 2.4, 1) + 0.25 - 0.45 * scanning,
                                    drain=7 * buildup)),
)
