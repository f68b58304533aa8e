"""A weights file as the driver of a Gymnasium environment."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rover import weights
from rover.simulator import Floats, Spec

_INPUTS = ("previous_action", "previous_reward", "attempt_start", "elapsed")


class EnvPolicy:
    """Plays a weights file, or a run's, as the leaderboard does. Call it once for each step.

    It keeps a memory for each slot of one environment, and clears it when a trial starts.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._policy = weights.load(Path(path).expanduser(), Spec())
        self._memory = self._policy.agent.initial(0)

    @torch.inference_mode()
    def __call__(self, obs: Floats, info: dict[str, Any]) -> Any:
        """The action, or a vector environment's actions, for what `reset` or `step` returned."""
        agent, sensors = self._policy.agent, self._policy.rms.normalize(np.atleast_2d(obs))
        rest = [torch.tensor(np.atleast_1d(info[name]), dtype=torch.float32) for name in _INPUTS]
        if len(self._memory) != len(sensors):
            self._memory = agent.initial(len(sensors))
        action, reward, attempt_start, elapsed = rest
        logits, _, self._memory = agent.step(
            sensors, action, reward, attempt_start, elapsed, elapsed == 0, self._memory
        )
        return logits.numpy().argmax(1).reshape(np.shape(obs)[:-1])[()]
