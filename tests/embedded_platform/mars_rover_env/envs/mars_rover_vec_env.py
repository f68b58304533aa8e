"""The contest's interface over the embedded simulator. Copy this folder over tests/platform."""

import numpy as np

from rover import rules
from rover.sim.core import EmbeddedSimulator


class Core:
    def __init__(self, slots):
        self._simulator = EmbeddedSimulator(slots)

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
        self.obs_dim, self.core = rules.OBS_DIM, Core(num_envs)
