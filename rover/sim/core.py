"""Many rovers at once, behind the interface of the contest's simulator."""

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
from rover.sim.sensors import OBS_DIM, observe
from rover.sim.state import ROVER, WORLD, Ending
from rover.sim.terrain import build_terrain


@entry_point
def _step(
    rovers: Table,
    worlds: Table,
    biomes: Table,
    effects: Table,
    rows: Table,
    words: NDArray[np.int32],
    obs: NDArray[np.float32],
    reward: NDArray[np.float32],
    terminated: NDArray[np.uint8],
    truncated: NDArray[np.uint8],
) -> None:
    catalogue = Catalogue(biomes, effects, rows)
    for slot in range(len(rovers)):
        rover = rovers[slot]
        advance(rover, worlds[slot], catalogue, words[slot])
        observe(rover, worlds[slot], obs[slot])
        reward[slot] = rover.reward
        terminated[slot] = rover.ending != Ending.NONE and rover.ending != Ending.TIME
        truncated[slot] = rover.trial_ticks >= rules.TRIAL_TICKS


@entry_point
def _reset(
    rovers: Table,
    worlds: Table,
    biomes: Table,
    effects: Table,
    rows: Table,
    only_biome: int,
    slot: int,
    seed: int,
    trial_start: bool,
    obs: NDArray[np.float32],
) -> None:
    rover, world = rovers[slot], worlds[slot]
    seed_random(world, seed)
    if trial_start:
        draw_course(world, Catalogue(biomes, effects, rows), only_biome)
    build_terrain(world)
    spawn(rover, world)
    observe(rover, world, obs)


class EmbeddedSimulator:
    """`slots` rovers, each in its own world.

    Courses put biomes from `pool` between the anchors. With `only`, a course is that biome alone.
    `rovers` and `worlds` are the live state, laid out in `state.py`.
    """

    name = "embedded"
    obs_dim = OBS_DIM
    macros: tuple[int, ...] = rules.MACROS
    x_scale = rules.FINISH_X
    trial_ticks = rules.TRIAL_TICKS

    def __init__(
        self, slots: int, pool: Sequence[Biome] = TRAINING, only: Biome | None = None
    ) -> None:
        self.slots = slots
        self.biomes = (*ANCHORS, *([only] if only else pool))
        self.rovers = np.zeros(slots, ROVER)
        self.worlds = np.zeros(slots, WORLD)
        catalogue = pack(self.biomes)
        self._tables = (self.rovers, self.worlds, *catalogue)
        self._only_biome = len(ANCHORS) if only else MIXED
        self._rover_bytes = self.rovers.view(np.uint8).reshape(slots, -1)
        self._clocks, self._endings = self.rovers["trial_ticks"], self.rovers["ending"]
        self.last_endings = np.zeros_like(self._endings)  # of the attempts before the present ones

    def step(
        self,
        words: NDArray[np.int32],
        obs: NDArray[np.float32],
        reward: NDArray[np.float32],
        terminated: NDArray[np.uint8],
        truncated: NDArray[np.uint8],
    ) -> None:
        # Kernels do not check bounds.
        lengths = {len(words), len(reward), len(terminated), len(truncated)}
        if lengths != {self.slots} or obs.shape != (self.slots, OBS_DIM):
            raise ValueError(f"buffers must have {self.slots} rows, and {OBS_DIM} sensors each")
        _step(*self._tables, words, obs, reward, terminated, truncated)

    def reset_at(self, slot: int, seed: int, trial_start: bool, obs: NDArray[np.float32]) -> None:
        if obs.shape != (OBS_DIM,):
            raise ValueError(f"an observation has {OBS_DIM} sensors, not {obs.shape}")
        clock = 0 if trial_start else self._clocks[slot]
        self.last_endings[slot] = self._endings[slot]
        self._rover_bytes[slot] = 0
        self._clocks[slot] = clock
        _reset(*self._tables, self._only_biome, int(slot), int(seed), bool(trial_start), obs)
