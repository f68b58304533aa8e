"""The `screen` split, on which recipes are compared. It is frozen, and never trained on.

A model designed these hazards one by one, without sight of training's generator. Do not read them
if you work on that: a score here would then say nothing about hazards that a policy has not met.
"""

from rover.sim.biomes.screen import air, clocks, engine, ground, power, traction

BIOMES = (*clocks.ALL, *ground.ALL, *air.ALL, *power.ALL, *engine.ALL, *traction.ALL)
