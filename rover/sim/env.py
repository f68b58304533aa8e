"""Gymnasium environments over the embedded simulator. Importing this registers `MarsRover-v0`.

A step is one decision, and an episode is one trial, with respawns inside it. The reward is the
contest's previous-reward signal; the score so far is `info["score"]`.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from rover import worlds
from rover.sim.core import EmbeddedSimulator
from rover.sim.splits import pool_of
from rover.simulator import Floats
from rover.trials import TrialRunner

Info = dict[str, Any]
SENSOR_BOUND = 100.0


class RoverVectorEnv(VectorEnv[Any, Any, Any]):
    """All trials take equally long, so the slots end together, and restart on the next step."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, num_envs: int = 1, split: str = "train") -> None:
        self.num_envs = num_envs
        simulator = EmbeddedSimulator(num_envs, pool_of(split))
        self._runner = TrialRunner(simulator)
        self._worlds = worlds.TRAINING if split == "train" else worlds.REPORT
        self._action_count = len(simulator.spec.macros)
        self.single_observation_space = spaces.Box(
            -SENSOR_BOUND, SENSOR_BOUND, (simulator.spec.obs_dim,)
        )
        self.single_action_space = spaces.Discrete(self._action_count)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Floats, Info]:
        """`options={"world": ...}` plays the given world, or one for each slot."""
        super().reset(seed=seed)
        drawn = worlds.draw(self._worlds, self.np_random, self.num_envs)
        self._runner.start_trials((options or {}).get("world", drawn))
        return self._runner.obs.copy(), self._info()

    def step(
        self, actions: ArrayLike
    ) -> tuple[Floats, Floats, NDArray[np.bool_], NDArray[np.bool_], Info]:
        runner, chosen = self._runner, np.asarray(actions)
        if not runner.attempts[0]:
            raise gymnasium.error.ResetNeeded("call reset() before step()")
        whole = chosen.shape == (self.num_envs,) and chosen.dtype.kind in "iu"
        if not whole or chosen.min() < 0 or chosen.max() >= self._action_count:
            raise ValueError(f"actions must be in {self.action_space}, not {actions!r}")
        if runner.ticks[0] >= runner.spec.trial_ticks:
            self.reset()
        else:
            runner.step(chosen)
        terminated = np.zeros(self.num_envs, bool)
        rewards = runner.previous_reward.copy()
        return runner.obs.copy(), rewards, terminated, runner.trial_over, self._info()

    def _info(self) -> Info:
        runner = self._runner
        return {
            "score": runner.scores,
            "elapsed": runner.elapsed,
            "attempt_start": runner.attempt_start.copy(),
            "world": runner.worlds.copy(),
        }


class RoverEnv(gymnasium.Env[Floats, np.int64]):
    def __init__(self, split: str = "train") -> None:
        self._batch = RoverVectorEnv(1, split)
        self.observation_space = self._batch.single_observation_space
        self.action_space = self._batch.single_action_space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Floats, Info]:
        super().reset(seed=seed)
        self._batch.np_random = self.np_random
        obs, info = self._batch.reset(options=options)
        return obs[0], _first(info)

    def step(self, action: np.int64) -> tuple[Floats, float, bool, bool, Info]:
        obs, reward, _, truncated, info = self._batch.step([action])
        return obs[0], float(reward[0]), False, bool(truncated[0]), _first(info)


def _first(info: Info) -> Info:
    return {name: values.item() for name, values in info.items()}


gymnasium.register(
    "MarsRover-v0",
    entry_point=f"{__name__}:RoverEnv",
    vector_entry_point=f"{__name__}:RoverVectorEnv",
)
