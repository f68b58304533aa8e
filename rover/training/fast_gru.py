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


def log_softmax(logits: Tensor) -> Tensor:
    """Over the last axis, laid out so that it vectorises although that axis is short."""
    return logits.movedim(-1, 0).contiguous().log_softmax(0).movedim(0, -1)


def matmul_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "auto":
        if device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        precision = "bfloat16" if native else "float32"
    return torch.bfloat16 if precision == "bfloat16" else torch.float32


class FastGRU:
    """`agent.gru(agent.encoder(inputs), memory)`, over `steps` decisions of `slots` trials.

    It follows the agent's parameters as they change, and gives them their gradients.
    """

    def __init__(self, agent: Agent, steps: int, slots: int, dtype: torch.dtype) -> None:
        self.steps, self.slots = steps, slots
        self._parameters = [*agent.encoder.parameters(), *agent.gru.parameters()]
        # In float32, each `.to(dtype)` here is the tensor itself, and a copy to itself is free.
        self._weights = [parameter.data.to(dtype) for parameter in self._parameters]
        self._gradients = [torch.zeros_like(weight) for weight in self._weights]
        size, device = agent.hidden_size, agent.actor.weight.device

        def buffer(length: int, width: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros(length, slots, width, dtype=dtype, device=device)

        self._inputs = buffer(steps, agent.input_dim, dtype)
        self._encoded, self._memory = buffer(steps, size), buffer(steps + 1, size)
        self._encoded_operand = self._encoded.to(dtype)
        self._memory_operand = self._memory.to(dtype)
        self._memory_gradients = buffer(steps, size)
        # The three gates are reset, update and candidate. The backward pass reuses the next two
        # buffers for their own gradients.
        gates, self._gate_gradient = buffer(steps, 3 * size), buffer(1, 3 * size)[0]
        self._from_input, self._from_memory = gates.to(dtype), buffer(steps, 3 * size, dtype)
        self._work, self._product = buffer(3, size).unbind(), buffer(steps, size, dtype)
        # Slicing costs as much as a small kernel, so every step's views are made here.
        self._gates = [(step, step[:, : 2 * size], *step.chunk(3, dim=1)) for step in gates]
        self._memories, self._memory_operands = self._memory.unbind(), self._memory_operand.unbind()
        self._by_step = list(zip(self._from_input, self._from_memory, strict=True))

    def __call__(self, inputs: Tensor, memory: Tensor) -> Tensor:
        """The memory after each decision, [steps, slots, hidden].

        `inputs` is [steps, slots, input_dim] and `memory` [slots, hidden]. No trial may start in
        between, and only the latest call can be differentiated.
        """
        self._inputs.copy_(inputs)
        self._memories[0].copy_(memory)
        result: Tensor = _Differentiable.apply(self, *self._parameters)
        return result

    def _forward(self) -> None:
        for weight, parameter in zip(self._weights, self._parameters, strict=True):
            weight.copy_(parameter.data)
        encoder, encoder_bias, input_weight, memory_weight, input_bias, memory_bias = self._weights
        encoded = _rows(self._encoded_operand)
        torch.addmm(encoder_bias, _rows(self._inputs), encoder.T, out=encoded)
        self._encoded_operand.copy_(_tanh_(self._encoded.copy_(self._encoded_operand)))
        torch.addmm(input_bias, encoded, input_weight.T, out=_rows(self._from_input))
        memories, recall_weight = self._memories, memory_weight.T
        for step, (from_input, from_memory) in enumerate(self._by_step):
            gates, switches, reset, update, candidate = self._gates[step]
            before = self._memory_operands[step].copy_(memories[step])
            recalled = torch.addmm(memory_bias, before, recall_weight, out=from_memory).float()
            recalled_switches, recalled_candidate = recalled.split(switches.shape[1], dim=1)
            gates.copy_(from_input)
            switches.add_(recalled_switches).sigmoid_()
            _tanh_(candidate.addcmul_(reset, recalled_candidate))
            torch.lerp(candidate, memories[step], update, out=memories[step + 1])

    def _backward(self) -> None:
        _, _, input_weight, memory_weight, _, _ = self._weights
        carried, kept, work = self._work
        reset_gradient, update_gradient, candidate_gradient = self._gate_gradient.chunk(3, dim=1)
        product, size = self._product[0], carried.shape[1]
        carried.zero_()
        for step in reversed(range(self.steps)):
            _, _, reset, update, candidate = self._gates[step]
            from_input, from_memory = self._by_step[step]
            carried.add_(self._memory_gradients[step])
            torch.mul(carried, update, out=kept)
            torch.sub(self._memories[step], candidate, out=work).mul_(carried)
            _sigmoid_backward(work, update, grad_input=update_gradient)
            _tanh_backward(carried.sub_(kept), candidate, grad_input=candidate_gradient)
            torch.mul(from_memory[:, 2 * size :].float(), candidate_gradient, out=work)
            _sigmoid_backward(work, reset, grad_input=reset_gradient)
            torch.mul(candidate_gradient, reset, out=work)
            from_input.copy_(self._gate_gradient)
            candidate_gradient.copy_(work)
            from_memory.copy_(self._gate_gradient)
            if step:
                recalled = torch.mm(from_memory, memory_weight, out=product).float()
                torch.add(recalled, kept, out=carried)

        from_input, from_memory = _rows(self._from_input), _rows(self._from_memory)
        encoded, into_encoder = _rows(self._encoded_operand), _rows(self._product)
        torch.mm(from_input, input_weight, out=into_encoder)
        _tanh_backward(into_encoder, encoded, grad_input=into_encoder)
        encoder, encoder_bias, of_input, of_memory, input_bias, memory_bias = self._gradients
        for outputs, operand, weight, bias in (
            (into_encoder, _rows(self._inputs), encoder, encoder_bias),
            (from_input, encoded, of_input, input_bias),
            (from_memory, _rows(self._memory_operand[:-1]), of_memory, memory_bias),
        ):
            torch.mm(outputs.T, operand, out=weight)
            torch.sum(outputs, 0, out=bias)


def _rows(sequence: Tensor) -> Tensor:
    return sequence.view(-1, sequence.shape[-1])


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gru: FastGRU, *parameters: Tensor) -> Tensor:
        ctx.gru = gru
        gru._forward()
        return gru._memory[1:].clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        ctx.gru._memory_gradients.copy_(gradients[0])
        ctx.gru._backward()
        return None, *(gradient.to(torch.float32, copy=True) for gradient in ctx.gru._gradients)
