"""A segment of experience, in buffers allocated once."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rover.training.recurrence import Trunk


@dataclass(frozen=True)
class Batch:
    """What the update reads. Slots are always the second axis."""

    memory: Tensor  # [1, slots, hidden], before the first decision
    inputs: Tensor  # [steps, slots, input_dim], exactly as the encoder saw them
    actions: Tensor  # [steps, slots], like the rest
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor

    @classmethod
    def empty(cls, trunk: Trunk, steps: int, slots: int) -> "Batch":
        agent, scalars = trunk.agent, torch.zeros(steps, slots, device=trunk.copies[0].device)
        return cls(
            memory=scalars.new_zeros(1, slots, agent.hidden_size),
            inputs=scalars.new_zeros(steps, slots, agent.input_dim, dtype=trunk.dtype),
            actions=scalars.long(),
            log_probs=scalars.clone(),
            advantages=scalars.clone(),
            returns=scalars,
        )

    def load(self, source: "Batch", slots: slice) -> None:
        """Fill these buffers from some of `source`'s slots."""
        for name, buffer in vars(self).items():
            buffer.copy_(getattr(source, name)[: len(buffer), slots])


class Rollout:
    """`steps` decisions of every slot, and one more look that gives the value to bootstrap from.

    Trials start and end only on a rollout's edges, so the update needs no masks.
    """

    def __init__(self, trunk: Trunk, steps: int, slots: int) -> None:
        self.steps, self.slots = steps, slots
        self.batch = Batch.empty(trunk, steps + 1, slots)
        self.values = torch.zeros_like(self.batch.returns)
        self.rewards = self.values.new_zeros(steps, slots)
        self.trial_ended = self.values.new_zeros(slots, dtype=torch.bool)
