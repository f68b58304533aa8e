"""Your own biomes. Editing this file recompiles nothing, and changes no built-in split.

Each pool fills the zones between the anchors. `train.py --mix NAME SHARE` gives it a share of the
training trials, and `evaluate.py --split NAME` scores on it. docs/ideas.md has an example.
"""

from rover.sim.biome import Biome

POOLS: dict[str, list[Biome]] = {}
