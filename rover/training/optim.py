"""Muon for the encoder's and the GRU's matrices, Adam for the rest; and two running averages.

Adam is torch's, through its function: building any of torch's optimiser classes imports its
compiler, which costs 1.4 s of the budget. torch's Muon always works in bfloat16, which is ten
times slower on a CPU without it.
"""

import copy
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from agent import Agent

MATRICES = ("encoder.0.weight", "gru.weight_ih", "gru.weight_hh")
MAX_GRADIENT_NORM = 0.5
MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
VALUE_SCALE_RATE = 0.05  # per rollout
AVERAGED_SHARE = 0.08  # of the steps so far
LONGEST_AVERAGE = 400  # steps at the full rates; over many more, the weights drift too far apart


def orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Bring the singular values of each of [n, rows, columns] near 1, or if tall √(rows / columns).

    A zero column stays zero, so a sensor that has never moved never gains a weight.
    """
    (linear, cubic, quintic), (_, rows, columns) = NEWTON_SCHULZ, matrices.shape
    if rows > columns:
        return orthogonalise(matrices.mT, dtype).mT * (rows / columns) ** 0.5
    result = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)).to(dtype)
    for _ in range(5):
        gram = result @ result.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        result = torch.baddbmm(result, polynomial, result, beta=linear)
    return result.float()


class Optimiser:
    """Every parameter's `grad` is a view of `gradient`, so workers share them in one message."""

    def __init__(self, agent: Agent, weight_decay: float, dtype: torch.dtype) -> None:
        self._weight_decay, self._dtype = weight_decay, dtype
        named = dict(agent.named_parameters())
        self._matrices, self._rest = [named.pop(name) for name in MATRICES], list(named.values())
        everything = self._matrices + self._rest
        self.gradient, gradients = _flat_zeros(everything)
        for parameter, gradient in zip(everything, gradients, strict=True):
            parameter.grad = gradient
        self._gradients = gradients
        momentum, self._momenta = _flat_zeros(everything)
        square, self._squares = _flat_zeros(self._rest)
        self._state = {"momentum": momentum, "square": square, "steps": square.new_zeros(())}

    @torch.no_grad()
    def step(self, muon_rate: float, adam_rate: float) -> Tensor:
        """Returns the gradient's length before clipping. If that is not finite, nothing changes."""
        length = self.gradient.norm()
        taken = length.isfinite().float()
        self.gradient.mul_((MAX_GRADIENT_NORM / length).clamp(max=1.0)).nan_to_num_(0.0, 0.0, 0.0)
        (encoder, gru), count = self._matrices[0::2], sum(map(torch.numel, self._matrices))
        gradient, momentum = self.gradient[:count], self._state["momentum"][:count]
        direction = gradient.lerp(momentum.lerp_(gradient, taken * (1 - MOMENTUM)), MOMENTUM)
        wide, tall = direction.tensor_split([encoder.numel()])  # Nesterov's
        changes = (
            *orthogonalise(wide.view(1, *encoder.shape), self._dtype),
            *orthogonalise(tall.view(2, *gru.shape), self._dtype),
        )
        rate = taken * muon_rate
        for matrix, change in zip(self._matrices, changes, strict=True):
            matrix.addcmul_(change.add_(matrix, alpha=self._weight_decay), rate, value=-1)
        rest, steps = slice(len(MATRICES), None), self._state["steps"]
        adam(
            list(self._rest), self._gradients[rest], self._momenta[rest], self._squares, [],
            list(steps.repeat(len(self._rest))), fused=True, amsgrad=False, beta1=0.9, beta2=0.999,
            lr=adam_rate, weight_decay=0.0, eps=1e-8, maximize=False, found_inf=1 - taken,
        )  # fmt: skip
        steps += taken
        return length

    @property
    def steps(self) -> int:
        return int(self._state["steps"])

    def state_dict(self) -> dict[str, Tensor]:
        return self._state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self._state.items():
            tensor.copy_(state[name])


def _flat_zeros(like: list[nn.Parameter]) -> tuple[Tensor, list[Tensor]]:
    """One buffer, and a view of it in the shape of each of `like`."""
    sizes = [tensor.numel() for tensor in like]
    flat = like[0].new_zeros(sum(sizes))
    return flat, [
        part.view_as(tensor) for part, tensor in zip(flat.split(sizes), like, strict=True)
    ]


class Average:
    """A running average of the agent's weights, which is free of the noise of the latest steps."""

    def __init__(self, agent: Agent) -> None:
        self.agent = copy.deepcopy(agent).requires_grad_(False)

    @torch.no_grad()
    def follow(self, agent: Agent, new_steps: int, steps: int, rate: float) -> None:
        """Take in the latest of all `steps`. `rate` is the present factor on the learning rates."""
        span = min(AVERAGED_SHARE * steps, LONGEST_AVERAGE / max(rate, 1e-9))
        share = min(1.0, new_steps / span)
        torch._foreach_lerp_(list(self.agent.parameters()), list(agent.parameters()), share)


class ValueScale(nn.Module):
    """The critic predicts returns less their mean, over their standard deviation (PopArt)."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("std", torch.ones(()))

    def to_metres(self, values: Tensor) -> Tensor:
        return self.mean + self.std * values

    def from_metres(self, returns: Tensor) -> Tensor:
        return (returns - self.mean) / self.std

    @torch.no_grad()
    def follow(self, mean: float, std: float, critic: nn.Linear) -> None:
        """Move toward the returns' statistics, and keep the critic's predictions as they are."""
        old_std, bias = self.std.clone(), self.to_metres(critic.bias)
        self.mean += VALUE_SCALE_RATE * (mean - self.mean)
        self.std += VALUE_SCALE_RATE * (max(std, 0.01) - self.std)
        critic.weight.mul_(old_std / self.std)
        critic.bias.copy_(self.from_metres(bias))
