"""Plays the contest's simulator on the cores, while the GPU plays the embedded one at its own pace.

Each actor is a process with a copy of the network. Its newest segment takes the place of some of
the GPU's slots in every rollout, so the GPU never waits for it.
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from agent import Agent
from rms import RunningMeanStd
from rover.processes import Child, shared_zeros
from rover.training.envs import Envs, Simulators, contest_share
from rover.training.fast_gru import FastGRU
from rover.training.rollout import Rollout
from rover.training.settings import Settings

SLOTS = 256  # for each actor


class _Actor:
    """The child's side. `collect` is train.py's."""

    def __init__(
        self,
        collect: Callable[..., None],
        simulators: Simulators,
        settings: Settings,
        agent: Agent,
        seed: int,
    ) -> None:
        self._collect, self._simulators, self._settings = collect, simulators, settings
        self._agent, self._rms, self._seed = agent, RunningMeanStd(agent.obs_dim), seed
        private = vars(Rollout.empty(agent, settings.segment, SLOTS, torch.float32)).values()
        shared = (shared_zeros(tuple(like.shape), like.numpy().dtype) for like in private)
        self.rollout = Rollout(*map(torch.from_numpy, shared))
        self._envs: Envs | None = None

    def play(self, weights: dict[str, Any], statistics: dict[str, Any], progress: float) -> None:
        agent, settings = self._agent, self._settings
        if self._envs is None:
            torch.default_generator.manual_seed(self._seed)
            random = np.random.default_rng(self._seed)
            self._envs = Envs(self._simulators, SLOTS, 1, settings, random, progress)
            self._gru, self._memory = FastGRU(agent, 1, SLOTS, torch.float32), agent.initial(SLOTS)
        agent.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
        self._rms.load_state_dict(statistics)
        parts = (self._envs, agent, self._rms, self._gru, self._memory, self.rollout)
        self._collect(*parts, settings, progress)
        self._envs.start_due_trials(progress)


class Actors:
    """None is started unless the run has both the contest's simulator and ours on the GPU."""

    def __init__(
        self,
        collect: Callable[..., None],
        simulators: Simulators,
        cores: int,
        settings: Settings,
        agent: Agent,
        random: np.random.Generator,
    ) -> None:
        count = max(1, cores - 1) if simulators.on_gpu and simulators.open_contest else 0
        self._settings, self._random = settings, random
        self._actors = [
            _Actor(
                collect, simulators.contest_alone, settings, copy.deepcopy(agent).cpu(), int(seed)
            )
            for seed in random.integers(2**63, size=count)
        ]
        self._children = list(map(Child, self._actors))
        self._newest: dict[int, Rollout] = {}
        self._asked = False

    def contribute(
        self, rollout: Rollout, agent: Agent, rms: RunningMeanStd, progress: float
    ) -> None:
        """Put the newest segments into `rollout`, repeated to fill their share of it."""
        for index, child in enumerate(self._children):
            if self._asked and not child.has_answer():
                continue
            if self._asked:
                child.answer()
                self._newest[index] = self._actors[index].rollout.copy_like(rollout)
            weights = {name: tensor.cpu().numpy() for name, tensor in agent.state_dict().items()}
            child.ask(_Actor.play, weights, rms.state_dict(), progress)
        self._asked = True
        if self._newest:
            self._fill(rollout, contest_share(self._settings, progress))

    def _fill(self, rollout: Rollout, share: float) -> None:
        slots, played = rollout.actions.shape[1], SLOTS * len(self._newest)
        count = max(round(share * slots), min(played, slots // 2))
        order = np.resize(self._random.permutation(played), count)
        chosen = torch.as_tensor(order, device=rollout.actions.device)
        for name, target in vars(rollout).items():
            segments = torch.cat([getattr(one, name) for one in self._newest.values()], dim=1)
            target[:, :count] = segments[:, chosen]
