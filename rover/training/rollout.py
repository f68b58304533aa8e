"""A segment of experience, in buffers allocated once."""

from dataclasses import dataclass

import torch
from torch import Tensor

from agent import Agent


@dataclass(frozen=True)
class Rollout:
    """Time is always the first axis, and slots the second.

    Trials start and end only on a rollout's edges, so the update needs no masks.
    """

    memory: Tensor  # [1, slots, hidden], before the first decision
    inputs: Tensor  # [steps, slots, input_dim], exactly as the encoder saw them
    values: Tensor  # [steps + 1, slots], in the critic's units
    trial_ended: Tensor  # [1, slots], with the last decision
    actions: Tensor  # [steps, slots], like the rest
    log_probs: Tensor
    rewards: Tensor
    advantages: Tensor  # normalised
    returns: Tensor  # in the critic's units

    @classmethod
    def empty(cls, agent: Agent, steps: int, slots: int, dtype: torch.dtype) -> "Rollout":
        zeros = agent.actor.weight.new_zeros
        return cls(
            zeros(1, slots, agent.hidden_size),
            zeros(steps, slots, agent.input_dim, dtype=dtype),
            zeros(steps + 1, slots),
            zeros(1, slots, dtype=torch.bool),
            zeros(steps, slots, dtype=torch.long),
            *zeros(4, steps, slots),
        )

    def minibatches(self, slots: int) -> list["Rollout"]:
        """Views of `slots` slots each. They interleave, so each holds every kind of world."""
        count = self.actions.shape[1] // slots
        return [
            Rollout(*(tensor[:, first::count] for tensor in vars(self).values()))
            for first in range(count)
        ]
