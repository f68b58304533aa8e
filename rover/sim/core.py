"""Many rovers at once, behind the interface of `rover/trials/simulator.py`."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from rover import rules
from rover.sim.biome import Biome
from rover.sim.biomes.known import ANCHORS, TRAINING
from rover.sim.formula import MAX_VALUES
from rover.sim.physics.catalogue import Catalogue, pack
from rover.sim.physics.course import MIXED, draw_course, seed_random
from rover.sim.physics.kernel import Record, Table, entry_point, kernel, wait_for_others
from rover.sim.physics.sensors import observe
from rover.sim.physics.state import NODES, PART, ROVER, WORLD, Ending
from rover.sim.physics.terrain import WAVES, build_terrain
from rover.sim.physics.tick import advance, spawn
from rover.trials.simulator import Flags, Floats, Hold, Integers, Spec, Words

LOTS = 10007  # a prime; a world's remainder decides its pool
_pack_once = cache(pack)


@kernel
def hold_slot(
    rover: Record,
    world: Record,
    catalogue: Catalogue,
    slot: int,
    words: Words,
    obs: Floats,
    x: Floats,
    rewards: Floats,
    ended: Flags,
) -> None:
    zone, battery, was_going = rover.zone, rover.battery, rover.ending == Ending.NONE
    for tick in range(len(words)):
        advance(rover, world, catalogue, words[tick, slot])
        # Rounded as the scorer gets it, through sensor 0.
        x[tick, slot] = np.float32(rover.x / rules.FINISH_X) * np.float32(rules.FINISH_X)
        rewards[tick, slot], ended[tick, slot] = rover.reward, rover.ending != Ending.NONE
    observe(rover, world, obs[slot])
    if was_going:
        _count_passage(rover, world.zones, zone, battery)


@kernel
def _count_passage(rover: Record, zones: Table, began_in: int, battery: float) -> None:
    """After a hold. A flat battery is the fault of the zone that took the most of it."""
    zones[began_in].spent += battery - rover.battery
    zones[min(began_in, rover.zone)].exits += rover.zone - began_in
    if Ending.FINISH.value < rover.ending < Ending.TIME.value:
        blamed = rover.zone
        for index in range(rover.zone if rover.ending == Ending.BATTERY else 0):
            blamed = index if zones[index].spent > zones[blamed].spent else blamed
        zones[blamed].failures += 1
        zones[blamed].cause = rover.ending
        zones[blamed].exits -= blamed != rover.zone


@kernel
def reset_slot(
    rover: Record,
    rover_bytes: Table,
    world: Record,
    part: Record,
    biomes: Table,
    pool: Integers,
    only_biome: int,
    waves: Table,
    seed: int,
    attempt: int,
    trial_start: bool,
    obs: Floats,
) -> None:
    """The thread with the first `part` of the terrain also does all the rest."""
    if part.first == 0:
        seed_random(world, seed, attempt)
        if trial_start:
            draw_course(world, biomes, pool, only_biome)
    wait_for_others()
    part.random_state = world.random_state
    build_terrain(world, part, waves)
    wait_for_others()
    if part.first == 0:
        clock = 0 if trial_start else rover.trial_ticks
        for index in range(len(rover_bytes)):
            rover_bytes[index] = 0
        rover.trial_ticks = clock
        spawn(rover, world)
        observe(rover, world, obs)


@entry_point
def hold_all(
    rovers: Table,
    worlds: Table,
    biomes: Table,
    effects: Table,
    rows: Table,
    signals: Table,
    words: Words,
    obs: Floats,
    x: Floats,
    rewards: Floats,
    ended: Flags,
) -> None:
    catalogue = Catalogue(biomes, effects, rows, signals)
    for slot in range(len(rovers)):
        hold_slot(rovers[slot], worlds[slot], catalogue, slot, words, obs, x, rewards, ended)


@entry_point
def reset_all(
    rovers: Table,
    rover_bytes: Table,
    worlds: Table,
    parts: Table,
    biomes: Table,
    members: Integers,
    waves: Table,
    only_biome: int,
    slots: Integers,
    seeds: Integers,
    attempts: Integers,
    pools: Integers,
    trial_start: bool,
    obs: Floats,
) -> None:
    """Each entry of `slots` has a row in the arguments after it. A negative one is skipped."""
    for index in range(len(slots)):
        slot = slots[index]
        if slot >= 0:
            reset_slot(
                rovers[slot], rover_bytes[slot], worlds[slot], parts[0], biomes,
                members[pools[index, 0] : pools[index, 1]], only_biome, waves,
                seeds[index], attempts[index], trial_start, obs[index],
            )  # fmt: skip


class Pools:
    """The biomes that a simulator's courses are drawn from, as the tables that kernels read.

    A course puts the biomes of one pool between the anchors. Of several `pools`, each gets its part
    of `shares` of the trials, which may change at any time. With `only`, a course is that biome
    alone. `members` may change too, to draw some biomes more often than others.
    """

    def __init__(self, *pools: Sequence[Biome], only: Biome | None = None) -> None:
        pools = ([only],) if only else pools or (TRAINING,)
        sizes = np.array([len(pool) for pool in pools])
        self.shares: NDArray[np.float64] = np.ones(len(sizes))
        self.biomes = (*ANCHORS, *(biome for pool in pools for biome in pool))
        self.catalogue = _pack_once(self.biomes)._replace(signals=np.zeros(MAX_VALUES))
        self.members = np.arange(len(ANCHORS), len(self.biomes))  # pool after pool
        self.spans = np.column_stack((sizes.cumsum() - sizes, sizes.cumsum()))  # of `members`
        self.only_biome = len(ANCHORS) if only else MIXED

    @cached_property
    def names(self) -> list[str]:
        """Of `biomes`. A name that is taken gets a number."""
        names, counts = [], Counter[str]()
        for name in (biome.name for biome in self.biomes):
            counts[name] += 1
            names.append(name + f" ({counts[name]})" * (counts[name] > 1))
        return names

    def spans_of(self, worlds: Integers) -> Integers:
        edges = self.shares.cumsum()
        return self.spans[edges.searchsorted(worlds % LOTS / LOTS * edges[-1], side="right")]


class EmbeddedSimulator:
    """`slots` rovers, each in its own world, on one core.

    `rovers` and `worlds` are the live state, laid out in `state.py`.
    """

    spec = Spec()

    def __init__(self, slots: int, pools: Pools | None = None, only: Biome | None = None) -> None:
        self.pools = pools or Pools(only=only)
        self.slots, self.biomes = slots, self.pools.biomes
        self.rovers = np.zeros(slots, ROVER)
        self.worlds = np.zeros(slots, WORLD)
        self.last_endings = np.zeros(slots, np.int64)  # of the attempts before the present ones

    def reset(self, slots: Integers, seeds: Integers, trial_start: bool) -> Floats:
        # Kernels do not check bounds. Indexing with `slots` does.
        slots, pools = np.arange(self.slots)[slots], self.pools
        self.last_endings[slots] = self.rovers["ending"][slots]
        seeds = np.full(len(slots), seeds, np.int64)
        obs = np.empty((len(slots), rules.OBS_DIM), np.float32)
        reset_all(
            self.rovers, self.rovers.view(np.uint8).reshape(self.slots, -1), self.worlds,
            whole_terrain(), pools.catalogue.biomes, pools.members, WAVES, pools.only_biome,
            slots, seeds, np.zeros_like(seeds), pools.spans_of(seeds), trial_start, obs,
        )  # fmt: skip
        return obs

    def hold(self, words: Words, obs: Floats) -> Hold:
        if words.shape[1:] != (self.slots,) or obs.shape != (self.slots, rules.OBS_DIM):
            raise ValueError(f"words and sensors must be for {self.slots} slots")
        hold, words = Hold.empty(words), np.ascontiguousarray(words, np.int32)
        hold_all(self.rovers, self.worlds, *self.pools.catalogue, words, obs, *hold)
        return hold

    def zones(self, slots: Integers) -> Table:
        """A copy of their zones, [slots, ZONES]."""
        return self.worlds["zones"][slots]


def whole_terrain() -> Table:
    return np.array([(0, NODES, 0)], PART)


def compile_kernels() -> None:
    """Compile the kernels, or load them from the cache."""
    simulator, slot = EmbeddedSimulator(1), np.zeros(1, np.int64)
    simulator.hold(np.zeros((1, 1), np.int32), simulator.reset(slot, slot, True))
