"""The encoder and the GRU, fast: buffers allocated once, and a hand-written backward pass.

This computes what `Agent.step` does, and the tests hold it to that. Only the recurrence runs
decision by decision; the rest is batched over time. Matrix products may take bfloat16, while gates
and memory always stay in float32.
"""

from typing import Any

import torch
from torch import Tensor

from agent import Agent

_sigmoid_backward = torch.ops.aten.sigmoid_backward.grad_input
_tanh_backward = torch.ops.aten.tanh_backward.grad_input


def _tanh_(values: Tensor) -> Tensor:
    """torch's own tanh takes five times as long on some CPUs."""
    return values.tanh_() if values.is_cuda else values.mul_(2).sigmoid_().mul_(2).sub_(1)


class Trunk:
    """The encoder's and the GRU's parameters, in the precision of the matrix products."""

    def __init__(self, agent: Agent, dtype: torch.dtype) -> None:
        self.agent, self.dtype = agent, dtype
        self.parameters = [*agent.encoder.parameters(), *agent.gru.parameters()]
        self.copies = [parameter.detach().to(dtype, copy=True) for parameter in self.parameters]

    def refresh(self) -> None:
        """Call after the parameters change."""
        for copy, parameter in zip(self.copies, self.parameters, strict=True):
            copy.copy_(parameter.detach())


class Recurrence:
    """Runs the trunk over `steps` decisions of `slots` trials, with no new trial in between."""

    def __init__(self, trunk: Trunk, steps: int, slots: int) -> None:
        self._trunk, self._steps = trunk, steps
        size, device, low = trunk.agent.hidden_size, trunk.copies[0].device, trunk.dtype

        def buffer(length: int, width: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.empty(length, slots, width * size, dtype=dtype, device=device)

        def operand(of: Tensor) -> Tensor:
            return of if low == torch.float32 else torch.empty_like(of, dtype=low)

        self._encoded = buffer(steps, 1)
        self._memory = buffer(steps + 1, 1)
        self._encoded_operand, self._memory_operand = operand(self._encoded), operand(self._memory)
        # The three gates are reset, update and candidate. The backward pass reuses these two
        # buffers for their own gradients.
        self._from_input, self._from_memory = buffer(steps, 3, low), buffer(steps, 3, low)
        gates, self._recalled = buffer(steps, 3), buffer(1, 3)[0]
        self._gate_gradient, self._work = buffer(1, 3)[0], buffer(3, 1).unbind()
        self._product = buffer(steps, 1, low)
        # Slicing costs as much as a small kernel, so every step's views are made here.
        self._gates = [(step, step[:, : 2 * size], *step.chunk(3, dim=1)) for step in gates]
        self._recalled_parts = self._recalled.split(2 * size, dim=1)
        self._memories, self._memory_operands = self._memory.unbind(), self._memory_operand.unbind()
        self._by_step = list(zip(self._from_input, self._from_memory, strict=True))

    def __call__(self, inputs: Tensor, memory: Tensor) -> Tensor:
        """`forward`, as a differentiable function of the trunk's parameters."""
        result: Tensor = _Differentiable.apply(self, inputs, memory, *self._trunk.parameters)
        return result

    def forward(self, inputs: Tensor, memory: Tensor) -> Tensor:
        """The memory after each decision, [steps, slots, hidden], in a buffer that is reused.

        `inputs` is [steps, slots, input_dim] in the trunk's precision; `memory` is [slots, hidden].
        """
        encoder, encoder_bias, input_weight, memory_weight, input_bias, memory_bias = (
            self._trunk.copies
        )
        torch.addmm(encoder_bias, _rows(inputs), encoder.T, out=_rows(self._product))
        self._encoded_operand.copy_(_tanh_(self._encoded.copy_(self._product)))
        encoded = _rows(self._encoded_operand)
        torch.addmm(input_bias, encoded, input_weight.T, out=_rows(self._from_input))
        memories, recall_weight = self._memories, memory_weight.T
        recalled_switches, recalled_candidate = self._recalled_parts
        memories[0].copy_(memory)
        for step, (from_input, from_memory) in enumerate(self._by_step):
            gates, switches, reset, update, candidate = self._gates[step]
            before = self._memory_operands[step].copy_(memories[step])
            self._recalled.copy_(torch.addmm(memory_bias, before, recall_weight, out=from_memory))
            gates.copy_(from_input)
            switches.add_(recalled_switches).sigmoid_()
            _tanh_(candidate.addcmul_(reset, recalled_candidate))
            torch.lerp(candidate, memories[step], update, out=memories[step + 1])
        return self._memory[1:]

    def backward(self, inputs: Tensor, memory_gradients: Tensor) -> list[Tensor]:
        """The gradients of the trunk's parameters, for the latest `forward`."""
        _, _, input_weight, memory_weight, _, _ = self._trunk.copies
        carried, kept, work = self._work
        reset_gradient, update_gradient, candidate_gradient = self._gate_gradient.chunk(3, dim=1)
        product, size = self._product[0], carried.shape[1]
        carried.zero_()
        for step in reversed(range(self._steps)):
            _, _, reset, update, candidate = self._gates[step]
            from_input, from_memory = self._by_step[step]
            carried.add_(memory_gradients[step])
            torch.mul(carried, update, out=kept)
            torch.sub(self._memories[step], candidate, out=work).mul_(carried)
            _sigmoid_backward(work, update, grad_input=update_gradient)
            _tanh_backward(carried.sub_(kept), candidate, grad_input=candidate_gradient)
            work.copy_(from_memory[:, 2 * size :]).mul_(candidate_gradient)
            _sigmoid_backward(work, reset, grad_input=reset_gradient)
            from_input.copy_(self._gate_gradient)
            candidate_gradient.mul_(reset)
            from_memory.copy_(self._gate_gradient)
            carried.copy_(torch.mm(from_memory, memory_weight, out=product)).add_(kept)

        from_input, from_memory = _rows(self._from_input), _rows(self._from_memory)
        encoded, into_encoder = _rows(self._encoded_operand), _rows(self._product)
        torch.mm(from_input, input_weight, out=into_encoder)
        _tanh_backward(into_encoder, encoded, grad_input=into_encoder)
        gradients = (
            into_encoder.T @ _rows(inputs),
            into_encoder.sum(0),
            from_input.T @ encoded,
            from_memory.T @ _rows(self._memory_operand[:-1]),
            from_input.sum(0),
            from_memory.sum(0),
        )
        return [gradient.float() for gradient in gradients]


def _rows(sequence: Tensor) -> Tensor:
    return sequence.view(-1, sequence.shape[-1])


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, recurrence: Recurrence, inputs: Tensor, memory: Tensor, *_: Tensor
    ) -> Tensor:
        ctx.recurrence, ctx.inputs = recurrence, inputs
        return recurrence.forward(inputs, memory).detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *ctx.recurrence.backward(ctx.inputs, gradients[0])
