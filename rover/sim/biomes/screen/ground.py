"""Hazards of soft, heavy and uneven ground."""

# ruff: noqa: I001
# fmt: off
from rover.sim.biome import (Effect, brake, buildup, climb, front_drive, gravity, heater, load,
    pitch, place, revs, scanning, slip, slope, speed, surge, temperature, velocity)
from rover.sim.formula import above, ramp, tanh
from rover.sim.biomes.screen.parts import backing, coasting, gas, hazard, near, over, ripple, under

ALL = (
    # A bow wave of dust piles up ahead. Only backing off lets it slump.
    hazard("Bow wave", 0.7, Effect(build=0.035 * ramp(velocity, 6) - 1.5 * backing,
                                 push=-7.5 * buildup * above(velocity, 0))),
    # Thin ice over brine cracks under hard landings, and the cracks run on.
    hazard("Thin ice", 1.4, Effect(build=0.9 * over(abs(climb), 0.3, 0.4) - 0.06,
                                 drain=9 * buildup), wheels=Effect(drag=25 * buildup)),
    # Buried masses pull the rover in, and sling it nose first over the far side.
    hazard("Mascons", 1, Effect(push=3 * ripple(22), lift=-gravity * ramp(ripple(22, -5.5)),
                                twist=-1.2 * speed * ramp(-ripple(22)))),
    # Gravity thins with every metre, until the drive's own torque lifts the nose.
    hazard("Thinning gravity", 0.7,
           Effect(lift=0.7 * gravity * ramp(place / 35), twist=2 * gas * ramp(place / 35))),
    # Washboard ripples pump the suspension at cruising speed, but not below it.
    hazard("Washboard", 0.5, Effect(twist=7 * ripple(11) * over(speed, 2.6, 1.5), lift=1.2)),
    # Quicksand takes the wheel that bears the most weight, and so tips the rover further.
    hazard("Quicksand", 0.35, wheels=Effect(suction=2.2 * over(load, 30, 40), drag=2, sinkage=0.05,
                                         drain=0.9 * speed * over(load, 30, 30)), rut=0.012),
    # Pits of fine dust stop a slow rover, and their hard rims trip a fast one.
    hazard("Dust pits", 2.0, Effect(drag=5 * over(ripple(15), 0.6, 0.2) * under(speed, 2.4, 1)),
           Effect(twist=-9 * over(ripple(15, -3), 0.4, 0.3) * over(speed, 3.8, 1.2))),
    # A springy mat returns more than it takes from each bounce.
    hazard("Trampoline mat", 1, Effect(lift=ramp(climb, 2) * (1 + 0.9 * speed))),
    # Uphill faces avalanche under power, and carry the rover back down.
    hazard("Slip faces", 1.4,
           Effect(build=2.2 * gas * over(slope, 0.02, 0.08) - 0.35 - 0.5 * coasting,
           push=-7 * buildup * gas, drain=3 * buildup)),
    # Heavy gas pools in the hollows, and its drag bites at the nose of a diving rover.
    hazard("Pooled gas", 2.8, Effect(twist=-8 * under(climb, -0.25, 0.5), drag=0.15)),
    # A raft of pumice floats a steady rover, and founders under changes of pace.
    hazard("Pumice raft", 1.4, Effect(build=0.25 * abs(surge) - 0.25, drain=8 * buildup),
           wheels=Effect(drag=14 * buildup, suction=0.5 * buildup)),
    # Threads of tar stretch behind the rover and pull it back, until a stop lets them melt.
    hazard("Tar threads", 0.7, Effect(build=0.04 * speed - 0.9 * brake, push=-6.5 * buildup * gas,
                                    twist=2 * buildup)),
    # Gravity leans backward more and more, and the wheelie must be held down.
    hazard("Leaning field", 0.5, Effect(push=-1.2, twist=2.2 * ramp(place / 30) + 0.35 * speed)),
    # A wheel that skims the salt pan planes and loses its hold, and the nose wanders up.
    hazard("Brine film", 0.35, Effect(twist=5.5 * over(speed, 3.2, 1.2) * over(pitch, -0.05, 0.15)),
           wheels=Effect(grip=-0.5 * over(speed, 3.2, 1.2))),
    # A bed of rollers runs backward, and speeds up for as long as the wheels spin on it.
    hazard("Ball bearings", 1, Effect(build=0.55 * slip - 0.25, push=-7 * buildup * (1 - brake))),
    # A hollow roof rings to the engine's note in the top of each gear, and caves in.
    hazard("Lava tube", 1.4, Effect(build=0.7 * near(revs, 0.9, 0.25) - 0.2, lift=-4 * buildup,
                                  twist=-6 * buildup * buildup)),
    # Boulders hide under the dust. The lidar's pulse sets the dust, so that it bears the rover.
    hazard("Sintering dust", 0.7, wheels=Effect(drag=(1 - scanning) * 30 * (1.2 + ripple(6)),
                                              drain=1.2 * (1 - scanning))),
    # Slabs tip like a see-saw: up as the rover mounts them, and sharply down past the middle.
    hazard("Rocking slabs", 0.35,
           Effect(twist=(2 + 0.8 * speed) * tanh(4 * ripple(13)) * (1 - brake))),
    # Ground that is firm only when cold gives way under a warm engine.
    hazard("Permafrost", 4, Effect(heat=2 * heater),
           wheels=Effect(drag=90 * heater * over(temperature, 15, 25), drain=1.5 * heater)),
    # A skin over slurry bears a quick rover, unless a driven front wheel tears it.
    hazard("Slurry skin", 1, Effect(build=0.3 * under(speed, 2.3, 0.8) + 0.7 * front_drive - 0.12,
                                    drain=7 * buildup, drag=0.5 * buildup)),
)
