import numpy as np
from arena import faults

from mars_rover_env import BRIEF, FAULT, LATER

OBS_DIM, X_SCALE, BUDGET = (160, 1000, 18000) if LATER else (148, 800, 480 if BRIEF else 7200)


def require(array, dtype, shape):
    if array.dtype != dtype or array.shape != shape or not array.flags.c_contiguous:
        raise TypeError(f"expected a C-contiguous {dtype.__name__} array of shape {shape}")


class Core:
    """Gas moves the rover, five times as fast with the nose down, which has to be learned.

    Each attempt ends at its own X, says so once, and simulates on.
    """

    def __init__(self, slots):
        self._x, self._cliff = np.ones(slots), np.zeros(slots)
        self._clock = np.zeros(slots, int)

    def step(self, bits, obs, reward, terminated, truncated):
        slots = len(self._x)
        require(bits, np.int32, (slots,))
        require(obs, np.float32, (slots, OBS_DIM))
        require(reward, np.float32, (slots,))
        require(terminated, np.uint8, (slots,))
        require(truncated, np.uint8, (slots,))
        faults.misbehave("step")
        reward[:] = moved = (bits & 1) * np.where(bits & 32, 0.1, 0.02)
        terminated[:] = (self._x < self._cliff) & (self._x + moved >= self._cliff)
        self._x += moved
        self._clock += 1
        truncated[:] = self._clock == BUDGET
        obs[:] = 0
        obs[:, 0], obs[:, 2] = self._x / X_SCALE, moved
        for site, values in (("sensor", obs[:, 9]), ("reward", reward)):
            if faults.strikes(site):
                values[:] = float(faults.HOW)

    def reset_at(self, i, seed, trial_start, obs_row):
        require(obs_row, np.float32, (OBS_DIM,))
        if (type(i), type(seed), type(trial_start)) != (int, int, bool) or not 0 <= seed < 2**31:
            raise TypeError("expected reset_at(int, 31-bit int, bool, row)")
        faults.misbehave("reset")
        self._x[i], self._cliff[i] = 1.0, 50 + seed % 100
        if trial_start:
            self._clock[i] = 0
        obs_row[:] = 0
        obs_row[0] = 1 / X_SCALE

    def trial_exhausted(self, i):
        return bool(self._clock[i] >= BUDGET)

    def trial_steps_used(self, i):
        return int(self._clock[i])

    def trial_step_budget(self, i):
        return BUDGET


if FAULT == "renamed_reset":
    Core.respawn = Core.reset_at
    del Core.reset_at


class MarsRoverVecEnv:
    def __init__(
        self, num_envs, config_path=None, rig_path=None, biome_split=None, fixed_biome_id=None
    ):
        if biome_split not in (None, 1):
            raise AssertionError("only the training split may be opened")
        faults.misbehave("open")
        self.obs_dim = OBS_DIM
        self.obs = np.zeros((num_envs, OBS_DIM), np.float32)
        self.core = Core(num_envs)
