"""Hazards that keep a hidden time."""

# ruff: noqa: I001
# fmt: off
from rover.sim.biome import (Clock, Effect, Phase, axle, brake, buildup, dwell, gear, heater, pitch,
    place, revs, slip, speed, velocity)
from rover.sim.formula import ramp, sin
from rover.sim.biomes.screen.parts import both_driven, coasting, gas, hazard, over, under, wave

ALL = (
    # A foreshock jars the hull, and the main shock rocks over a rover that is not braked.
    hazard("Marsquake", 1, Effect(twist=1.6 * over(wave(9, 1.2), 0.7, 0.1) * wave(0.7)),
           Effect(twist=7 * over(wave(9), 0.6, 0.3) * (1 - brake) * wave(2.4))),
    # A current that runs with the rover and then against it, when driving costs dearly.
    hazard("Tidal race", 2.8,
           Effect(push=3.5 * wave(8) * (1 - brake), drain=14 * gas * ramp(-wave(8)))),
    # A dune wave walks forward at 2.6 m/s, and trips whatever overtakes its crest.
    hazard("Walking dune", 1, Effect(
        twist=-7 * over(sin(0.45 * place - 1.17 * dwell), 0.2, 0.5) * over(velocity, 2.8, 2))),
    # Rolls of dust come head on, and turn over a rover that meets them under power.
    hazard("Dust rollers", 0.5, Effect(
        twist=over(sin(0.2 * place + 1.3 * dwell), 0.3, 0.5) * (1.2 + 4.5 * gas), drag=0.1)),
    # A hum whose beat quickens until it meets the hull's own. Rolling slowly damps it.
    hazard("Rising hum", 0.5,
           Effect(twist=(1 + 0.9 * speed) * sin(0.22 * dwell * dwell + dwell), pitch_drag=0.1)),
    # The ground thaws by turns. Driving on it then churns a slurry that outlasts the thaw.
    hazard("Thaw spells", 0.7, Effect(Phase.ON, build=0.7 * gas, drain=2.5 * gas),
           Effect(build=-0.05, drag=0.05), wheels=Effect(drag=110 * buildup * buildup),
           clock=Clock(400, 130)),
    # Each pulse of a field measures the rover's speed, and the lull that follows collects for it.
    hazard("Induction debt", 2, Effect(Phase.ON, build=0.04 * speed * speed, drain=2),
           Effect(Phase.OFF, build=-0.2, drain=14 * buildup), clock=Clock(330, 90, 40)),
    # Storm cells hiss, then strike the heater's coil if it is live.
    hazard("Dry lightning", 1.4, Effect(drain=1.5 * over(wave(4, 0.6), 0.5, 0.3)),
           Effect(drain=36 * over(wave(4), 0.7, 0.2) * heater)),
    # Frost seizes the front wheel and the rear by turns, and rocks a rover that drives both.
    hazard("Alternating frost", 1.4, Effect(twist=5 * wave(3.6) * both_driven * gas),
           wheels=Effect(drag=5 * ramp(axle * wave(3.6)))),
    # The crust breathes, so the speed that it bears swells and shrinks.
    hazard("Breathing crust", 0.85,
           Effect(twist=-5.5 * over(speed - 1.6 * wave(7), 3.4, 1.5), vertical_drag=0.5)),
    # Showers of hail beat on the deck, and the higher the nose the more they catch.
    hazard("Hail showers", 2.8, Effect(Phase.ON, lift=-3, drain=16 * over(pitch, -0.08, 0.2) * gas),
           clock=Clock(420, 230, 100)),
    # A flood comes from behind and up-ends a slow rover. Between floods, silt trips a fast one.
    hazard("Flash floods", 1, Effect(Phase.ON, push=2, twist=-4.5 * under(velocity, 2.2, 1.2)),
           Effect(Phase.OFF, twist=-5 * over(speed, 4, 1.5)), clock=Clock(380, 100, 200)),
    # An aurora charges a coasting rover, and burns out one that drives through it.
    hazard("Aurora", 1.4, Effect(Phase.ON, fixed_drain=20 * gas - 2 * coasting),
           Effect(Phase.OFF, drag=0.1), clock=Clock(170, 70, 30)),
    # Gravity swings like a pendulum, and a rover that rides the forward swing is run away with.
    hazard("Swinging plumb", 1.4,
           Effect(push=3 * wave(6), twist=-1.1 * ramp(wave(6)) * ramp(speed - 2.5, 6))),
    # Drizzle brings the ground to a glaze. Spinning wheels then polish it for good.
    hazard("Freezing drizzle", 0.87, Effect(Phase.ON, build=0.9 * slip, drain=2.4 * slip),
           Effect(push=-0.7, build=-0.04), wheels=Effect(grip=-buildup), clock=Clock(360, 130)),
    # The ground draws breath, holding the rover down, and lets it out under the nose.
    hazard("Blowhole", 0.35, Effect(Phase.OFF, lift=-2, build=0.07 * speed),
           Effect(Phase.ON, twist=9 * buildup, build=-0.4), clock=Clock(260, 70, 10)),
    # Calm spells grow shorter the longer the rover stays, and squalls punish the high gears.
    hazard("Gathering squalls", 0.35, Effect(
        twist=1.5 * over(wave(3.5) + 0.07 * dwell, 0.6, 0.4) * ramp(gear - 1.5, 4), drag=0.1)),
    # A magnetic storm swaps the brake and the throttle: gas digs the nose in, and braking drives.
    hazard("Crossed wires", 2.0, Effect(Phase.ON, push=5 * brake - 4 * gas, twist=-5.5 * gas),
           Effect(drain=1.6 * over(wave(6, 0.8), 0.6, 0.2)), clock=Clock(360, 100, 320)),
    # A seiche tips the lake to and fro, and its slap costs by the square of the rover's pitching.
    hazard("Seiche", 2, Effect(twist=1.2 * wave(3), drain=ramp(wave(3)) * speed * speed),
           liquid=True, crawl=0.6),
    # Eclipses leave the motors on the battery alone, at a cost that follows the engine's speed.
    hazard("Eclipses", 0.7, Effect(Phase.ON, drain=26 * revs * revs, heat=-5),
           Effect(Phase.OFF, fixed_drain=-0.5), clock=Clock(520, 260, 300)),
    # Tremors liquefy the sand. A rover that stands sinks, and one that races ploughs its nose in.
    hazard("Liquefaction", 2.0, Effect(Phase.ON, twist=-6 * over(speed, 3.6, 1.5)),
           wheels=Effect(Phase.ON, drag=45 * under(speed, 1.4, 1), drain=3 * under(speed, 1.4, 1)),
           clock=Clock(440, 200, 150)),
    # A storm front follows at a run, and the top gears raise dust that draws its sparks ahead.
    hazard("Storm front", 2,
           Effect(drain=8 * over(2.3 * dwell - place, 0, 5) + 5 * over(gear, 3, 1))),
)
