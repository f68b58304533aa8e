"""The contest's interface over the embedded simulator. Copy this folder over tests/platform.

STAND_IN_PHYSICS=0.9 gives it nine tenths of our grip and of our torque.
"""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np

from rover import SCRIPTS, rules
from rover.sim.biome import Effect
from rover.sim.core import EmbeddedSimulator
from rover.sim.physics.catalogue import pack


def compile_apart(cache):
    """A simulator that is slow to open is killed and tried again. This compiler outlives a try."""
    os.makedirs(cache, exist_ok=True)
    program = f"import {EmbeddedSimulator.__module__} as core; core.compile_kernels()"
    once = ["sh", "-c", '[ -e "$0" ] || { "$@" && touch "$0"; }', f"{cache}/compiled"]
    command = ["flock", cache, *once, sys.executable, "-c", program]
    subprocess.run(command, cwd=SCRIPTS, start_new_session=True, check=True)


def with_physics(factor, slots):
    simulator, change = EmbeddedSimulator(slots), Effect(grip=factor - 1, thrust=factor - 1)
    if factor != 1:
        biomes = [replace(one, on_wheels=(*one.on_wheels, change)) for one in simulator.biomes]
        simulator.pools.catalogue = pack(biomes)
    return simulator


class Core:
    def __init__(self, slots):
        self._simulator = with_physics(float(os.environ.get("STAND_IN_PHYSICS", 1)), slots)

    def step(self, bits, obs, reward, terminated, truncated):
        hold = self._simulator.hold(bits[None], obs)
        reward[:], terminated[:], truncated[:] = hold.rewards[0], hold.ended[0], 0

    def reset_at(self, i, seed, trial_start, obs_row):
        obs_row[:] = self._simulator.reset(np.array([i]), np.array([seed]), trial_start)[0]

    def trial_steps_used(self, i):
        return int(self._simulator.rovers["trial_ticks"][i])

    def trial_step_budget(self, i):
        return rules.TRIAL_TICKS


class MarsRoverVecEnv:
    def __init__(self, num_envs, biome_split=1):
        assert biome_split == 1, "only the training split may be opened"
        if cache := os.environ.get("NUMBA_CACHE_DIR"):  # empty at first, in an image
            compile_apart(cache)
        self.obs_dim, self.core = rules.OBS_DIM, Core(num_envs)
