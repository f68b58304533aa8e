"""The batched environment, as stable-baselines3 takes it."""

from typing import Any

import numpy as np
from gymnasium.utils import seeding
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from rover.sim.env import Frame, Info, RoverEnv, Trials, checked_mode
from rover.trials.runner import Outcome
from rover.trials.simulator import Flags, Floats, Integers


class RoverVecEnv(VecEnv):
    """Plays as a `DummyVecEnv` of `MarsRover-v0` does, with one simulator for all slots.

    Override `observations` (and set `observation_space`) or `rewards` to give the learner others.
    """

    shows_clock = False  # if the observations do, a trial's end is a true ending, with no bootstrap

    def __init__(self, num_envs: int, split: str = "train", render_mode: str | None = None) -> None:
        self.render_mode = checked_mode(render_mode, ["rgb_array"])
        self.trials = Trials(num_envs, split)
        self.runner = self.trials.runner
        self._generators = [seeding.np_random()[0]] * num_envs
        super().__init__(num_envs, self.trials.observation_space, self.trials.action_space)
        self.metadata = RoverEnv.metadata

    def observations(self) -> Floats:
        return self.runner.obs.copy()

    def rewards(self, outcome: Outcome) -> Floats:
        return self.runner.previous_reward.copy()

    def infos(self) -> list[Info]:
        columns = self.trials.info()
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [
            dict(zip(columns, row, strict=True)) | {"TimeLimit.truncated": False} for row in rows
        ]

    def reset(self) -> Floats:
        for slot, seed in enumerate(self._seeds):
            if seed is not None:
                self._generators[slot] = seeding.np_random(seed)[0]
        self._start()
        for slot, options in enumerate(self._options):
            if options:
                self.trials.start(np.array([slot]), [self._generators[slot]], options)
        self._reset_seeds()
        self._reset_options()
        self.reset_infos = self.infos()
        return self.observations()

    def step_async(self, actions: Integers) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Floats, Floats, Flags, list[Info]]:
        rewards = self.rewards(self.trials.step(self._actions))
        obs, over, infos = self.observations(), self.runner.trial_over, self.infos()
        if over.all():  # the slots start together, and trials are of one length
            for info, last in zip(infos, obs, strict=True):
                info |= {"terminal_observation": last, "TimeLimit.truncated": not self.shows_clock}
            self._start()
            obs, self.reset_infos = self.observations(), self.infos()
        return obs, rewards, over, infos

    def get_images(self) -> list[Frame]:
        return list(map(self.trials.frame, range(self.num_envs)))

    def close(self) -> None:
        """There is nothing to release."""

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise NotImplementedError("the slots are not separate environments")

    def env_method(self, method_name: str, *arguments: Any, **options: Any) -> list[Any]:
        raise NotImplementedError("the slots are not separate environments")

    def env_is_wrapped(self, wrapper_class: Any, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _start(self) -> None:
        self.trials.start(np.arange(self.num_envs), self._generators, None)
