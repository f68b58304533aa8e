"""Muon for the encoder's and the GRU's matrices, Adam for the rest.

torch's own Muon always works in bfloat16, which is ten times slower on a CPU without it, and
building any of its optimisers imports its compiler, which costs over a second of the budget.
"""

import torch
from torch import Tensor

from agent import Agent
from rover.training.settings import Settings

MOMENTUM = 0.9
ADAM_BETAS, ADAM_EPSILON = (0.9, 0.999), 1e-8
MAX_GRADIENT_NORM = 0.5
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


def orthogonalise(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """Bring the singular values of a matrix that is no taller than wide near 1.

    A zero column stays zero, so a sensor that has never moved never gains a weight.
    """
    linear, cubic, quintic = NEWTON_SCHULZ
    result = (matrix / matrix.norm().clamp(min=1e-12)).to(dtype)
    for _ in range(5):
        gram = result @ result.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        result = torch.addmm(result, polynomial, result, beta=linear)
    return result.float()


class Optimiser:
    """All state is in tensors on the agent's device, so a step can replay as a CUDA graph."""

    def __init__(self, agent: Agent, settings: Settings, dtype: torch.dtype) -> None:
        self._settings, self._dtype = settings, dtype
        named = dict(agent.named_parameters())
        matrices = ("encoder.0.weight", "gru.weight_ih", "gru.weight_hh")
        self._parameters = [*(named.pop(name) for name in matrices), *named.values()]
        sizes = [parameter.numel() for parameter in self._parameters]
        self._matrix_count, self._boundary = len(matrices), sum(sizes[: len(matrices)])
        # One flat gradient, so that workers share it in one message.
        self.gradient = self._parameters[0].new_zeros(sum(sizes))
        self._direction = torch.zeros_like(self.gradient)
        self._directions = []
        for parameter, gradient, direction in zip(
            self._parameters, self.gradient.split(sizes), self._direction.split(sizes), strict=True
        ):
            parameter.grad = gradient.view_as(parameter)
            self._directions.append(direction.view_as(parameter))
        self.state = {
            "momentum": torch.zeros_like(self.gradient),
            "square": torch.zeros_like(self.gradient[self._boundary :]),
            "steps": self.gradient.new_zeros(()),
        }
        self.rate_scale = self.gradient.new_ones(())

    @torch.no_grad()
    def step(self) -> None:
        """Clip the gradient, and move the parameters."""
        gradient, momentum, square = self.gradient, self.state["momentum"], self.state["square"]
        gradient.mul_((MAX_GRADIENT_NORM / (gradient.norm() + 1e-6)).clamp(max=1.0))
        muon, adam = slice(self._boundary), slice(self._boundary, None)
        momentum[muon].lerp_(gradient[muon], 1 - MOMENTUM)
        torch.lerp(gradient[muon], momentum[muon], MOMENTUM, out=self._direction[muon])  # Nesterov
        first, second = ADAM_BETAS
        steps = self.state["steps"].add_(1)
        momentum[adam].lerp_(gradient[adam], 1 - first)
        square.lerp_(gradient[adam].square(), 1 - second)
        spread = (square / (1 - second**steps)).sqrt() + ADAM_EPSILON
        torch.div(momentum[adam] / (1 - first**steps), spread, out=self._direction[adam])

        muon_rate = self._settings.muon_rate * self.rate_scale
        adam_rate = self._settings.adam_rate * self.rate_scale
        pairs = list(zip(self._parameters, self._directions, strict=True))
        for matrix, direction in pairs[: self._matrix_count]:
            rows, columns = matrix.shape
            if rows > columns:
                change = orthogonalise(direction.T, self._dtype).T * (rows / columns) ** 0.5
            else:
                change = orthogonalise(direction, self._dtype)
            matrix.sub_(change.add_(matrix, alpha=self._settings.weight_decay).mul_(muon_rate))
        for parameter, direction in pairs[self._matrix_count :]:
            parameter.sub_(direction.mul_(adam_rate))
