"""Hazards that lift, turn or shake the hull."""

# ruff: noqa: I001
# fmt: off
from rover.sim.biome import (Effect, aloft, buildup, dwell, gravity, heater, pitch, pitch_rate,
    place, slope, speed, surge, tilt)
from rover.sim.formula import ramp, sin, tanh
from rover.sim.biomes.screen.parts import gas, hazard, near, over, ripple, under

ALL = (
    # In dense air the deck flutters: at speed, each pitching feeds the next.
    hazard("Flutter", 0.5, Effect(twist=4.5 * tanh(2 * pitch_rate) * over(speed, 2.8, 2))),
    # A cushion of air under the belly takes the load off the wheels, and bursts when it is full.
    hazard("Air cushion", 0.7, Effect(build=0.12 * speed - 0.35, lift=0.8 * gravity * buildup,
                                    twist=-7 * over(buildup, 0.7, 0.2))),
    # A whirlwind follows the rover and winds it up with each use of the tilt.
    hazard("Dust devil", 0.35, Effect(build=0.7 * abs(tilt) - 0.12, twist=6 * buildup)),
    # A crosswind spins the rover as soon as it leaves the ground.
    hazard("Shear layer", 0.6, Effect(twist=-12 * ramp(8 * aloft), lift=0.35 * speed)),
    # Eddies shed from the tail at a rate set by the speed, and shake the hull harder as it rises.
    hazard("Vortex street", 0.35,
           Effect(twist=0.3 * speed * speed * sin(0.35 * place + 1.2 * dwell))),
    # Fuel-like slush sloshes aft when the rover speeds up, and stays there.
    hazard("Sloshing ballast", 0.5,
           Effect(build=0.3 * surge + 0.05 * speed - 0.15, twist=5.5 * buildup * buildup)),
    # A field makes the tilt control far too strong, so each correction overshoots.
    hazard("Gyro gain", 2.8, Effect(twist=7 * tilt, pitch_drag=-0.2)),
    # The tilt control answers late: each nose-down is paid back as a lasting dive.
    hazard("Sticky gyro", 1, Effect(build=1.6 * ramp(-tilt) - 0.25, twist=-6 * buildup)),
    # A headwind gets under a raised nose, and does nothing to a lowered one.
    hazard("Scoop wind", 0.7, Effect(twist=over(pitch, 0.04, 0.2) * (1 + 1.1 * speed), push=-0.8)),
    # Thermals rise from a heated hull, and lift it off the ground.
    hazard("Balloon gas", 1.4, Effect(build=0.45 * heater - 0.2, lift=1.3 * gravity * buildup,
                                    twist=0.8 * buildup)),
    # The rover's own wake catches up with it whenever it slows, and shoves its tail up.
    hazard("Following wake", 0.5, Effect(build=0.1 * speed - 0.3,
                                       twist=-11 * buildup * under(surge, 0, 1.5))),
    # A wall of dense air stands at one speed. Pressing against it rears the rover up.
    hazard("Sound barrier", 0.5,
           Effect(drag=0.8 * near(speed, 4.5, 1.3), twist=6 * gas * near(speed, 4.5, 1.3))),
    # A lodestone turns the hull to lie across the slope, not along it.
    hazard("Contrary field", 1.4, Effect(twist=-6 * slope * ramp(speed - 1.5, 5))),
    # Ice grows on the nose of a fast rover, and only the heater's warmth on a slow one melts it.
    hazard("Nose ice", 1, Effect(build=0.008 * speed * speed - 0.06 * heater, twist=-5 * buildup)),
    # Downdraughts between ridges slam the rover down, and the rebound turns it.
    hazard("Lee rotor", 0.7,
           Effect(lift=0.9 * speed * ripple(17), twist=0.7 * speed * ripple(17, 4))),
    # A gale that the hull can only split with its nose down. Level, it is held to a standstill.
    hazard("Wedge gale", 1, Effect(push=-6.5 * (1 - 0.8 * ramp(-tilt)) * gas, lift=-1)),
    # Snow that a raised nose rides over, and that a level or lowered one ploughs into.
    hazard("Powder drifts", 0.7, Effect(build=0.12 * speed * (1 - ramp(tilt)) - 0.7 * ramp(tilt),
                                      drag=9 * buildup * buildup)),
)
