"""Many rovers at once, behind the interface of `rover/simulator.py`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rover import rules
from rover.sim.biome import Biome
from rover.sim.biomes import ANCHORS, TRAINING
from rover.sim.catalogue import Catalogue, pack
from rover.sim.course import MIXED, draw_course, seed_random
from rover.sim.kernel import Table, entry_point
from rover.sim.physics import advance, spawn
from rover.sim.sensors import observe
from rover.sim.state import ROVER, WORLD, Ending
from rover.sim.terrain import build_terrain
from rover.simulator import Flags, Floats, Hold, Integers, Spec, Words

LOTS = 10007  # a prime; a world's remainder decides its pool


@entry_point
def _hold(
    rovers: Table,
    worlds: Table,
    biomes: Table,
    effects: Table,
    rows: Table,
    words: Words,
    obs: Floats,
    x: Floats,
    rewards: Floats,
    ended: Flags,
) -> None:
    catalogue = Catalogue(biomes, effects, rows)
    for slot in range(len(rovers)):
        rover, world = rovers[slot], worlds[slot]
        for tick in range(len(words)):
            advance(rover, world, catalogue, words[tick, slot])
            # Rounded as the scorer gets it, through sensor 0.
            x[tick, slot] = np.float32(rover.x / rules.FINISH_X) * np.float32(rules.FINISH_X)
            rewards[tick, slot], ended[tick, slot] = rover.reward, rover.ending != Ending.NONE
        observe(rover, world, obs[slot])


@entry_point
def _reset(
    rovers: Table,
    worlds: Table,
    biomes: Table,
    effects: Table,
    rows: Table,
    only_biome: int,
    slots: Integers,
    seeds: Integers,
    pools: Integers,
    trial_start: bool,
    obs: Floats,
) -> None:
    for index in range(len(slots)):
        rover, world = rovers[slots[index]], worlds[slots[index]]
        seed_random(world, seeds[index])
        if trial_start:
            draw_course(world, Catalogue(biomes, effects, rows), pools[index], only_biome)
        build_terrain(world)
        spawn(rover, world)
        observe(rover, world, obs[index])


class EmbeddedSimulator:
    """`slots` rovers, each in its own world.

    A course puts the biomes of one pool between the anchors. Of several `pools`, each gets its part
    of `shares` of the trials, which may change at any time. With `only`, a course is that biome
    alone. `rovers` and `worlds` are the live state, laid out in `state.py`.
    """

    spec = Spec()

    def __init__(self, slots: int, *pools: Sequence[Biome], only: Biome | None = None) -> None:
        pools = ([only],) if only else pools or (TRAINING,)
        sizes = np.array([len(pool) for pool in pools])
        self.slots = slots
        self.shares: NDArray[np.float64] = np.ones(len(pools))
        self.biomes = (*ANCHORS, *(biome for pool in pools for biome in pool))
        self.rovers = np.zeros(slots, ROVER)
        self.worlds = np.zeros(slots, WORLD)
        self.last_endings = np.zeros(slots, np.int64)  # of the attempts before the present ones
        self._catalogue = pack(self.biomes)
        self._pools = np.column_stack((len(ANCHORS) + sizes.cumsum() - sizes, sizes))
        self._only_biome = len(ANCHORS) if only else MIXED

    def reset(self, slots: Integers, seeds: Integers, trial_start: bool) -> Floats:
        # Kernels do not check bounds. Indexing with `slots` does.
        clocks = 0 if trial_start else self.rovers["trial_ticks"][slots]
        self.last_endings[slots] = self.rovers["ending"][slots]
        self.rovers.view(np.uint8).reshape(self.slots, -1)[slots] = 0
        self.rovers["trial_ticks"][slots] = clocks
        seeds, edges = np.full(len(slots), seeds, np.int64), self.shares.cumsum()
        pools = self._pools[edges.searchsorted(seeds % LOTS / LOTS * edges[-1], side="right")]
        obs = np.empty((len(slots), rules.OBS_DIM), np.float32)
        state = (self.rovers, self.worlds, *self._catalogue)
        _reset(*state, self._only_biome, np.array(slots, np.int64), seeds, pools, trial_start, obs)
        return obs

    def hold(self, words: Words, obs: Floats) -> Hold:
        if words.shape[1:] != (self.slots,) or obs.shape != (self.slots, rules.OBS_DIM):
            raise ValueError(f"words and sensors must be for {self.slots} slots")
        hold, words = Hold.empty(words), np.ascontiguousarray(words, np.int32)
        _hold(self.rovers, self.worlds, *self._catalogue, words, obs, *hold)
        return hold


def compile_kernels() -> None:
    """Compile the kernels, or load them from the cache."""
    simulator, slot = EmbeddedSimulator(1), np.zeros(1, np.int64)
    simulator.hold(np.zeros((1, 1), np.int32), simulator.reset(slot, slot, True))
