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
    if values.is_cuda:
        return values.tanh_()
    return values.copy_(values.float().mul_(2).sigmoid_().mul_(2).sub_(1))


def log_softmax(logits: Tensor) -> Tensor:
    """Over the last axis. On a CPU it is laid out so that it vectorises, though that is short."""
    if logits.is_cuda:
        return logits.log_softmax(-1)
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
        size, width, zeros = agent.hidden_size, agent.input_dim, agent.actor.weight.new_zeros
        padded = width + -width % 8 * agent.actor.weight.is_cuda  # as tensor cores need their rows
        # In float32, each `.to(dtype)` here is the tensor itself, and a copy to itself is free.
        self._weights = [parameter.data.to(dtype) for parameter in self._parameters]
        self._encoder = zeros(size, padded, dtype=dtype)
        self._weights[0] = self._encoder[:, :width]
        self._inputs = zeros(steps, slots, padded, dtype=dtype)
        self._encoded, self._product = zeros(2, steps, slots, size, dtype=dtype)
        self._memory = zeros(steps + 1, slots, size)
        self._memory_operand = self._memory[:-1].to(dtype)
        # The three gates are reset, update and candidate. The backward pass reuses these two
        # buffers for their own gradients.
        self._from_input, self._from_memory = zeros(2, steps, slots, 3 * size, dtype=dtype)
        self._prepare_recurrence()

    def __call__(self, inputs: Tensor, memory: Tensor) -> Tensor:
        """The memory after each decision, [steps, slots, hidden]. The next call overwrites it.

        `inputs` is [steps, slots, input_dim] and `memory` [slots, hidden]. No trial may start in
        between, and only the latest call can be differentiated.
        """
        self._inputs[..., : inputs.shape[-1]] = inputs
        self._memory[0] = memory
        result: Tensor = _Differentiable.apply(self, torch.is_grad_enabled(), *self._parameters)
        return result

    def _forward(self, keeps: bool) -> None:
        for weight, parameter in zip(self._weights, self._parameters, strict=True):
            weight.copy_(parameter.data)
        _, encoder_bias, input_weight, _, input_bias, _ = self._weights
        encoded = _rows(self._encoded)
        _tanh_(torch.addmm(encoder_bias, _rows(self._inputs), self._encoder.T, out=encoded))
        torch.addmm(input_bias, encoded, input_weight.T, out=_rows(self._from_input))
        self._recur(keeps)

    def _backward(self, gradients: Tensor) -> list[Tensor]:
        self._recur_backward(gradients)
        into_encoder, size = self._product, self._product.shape[-1]
        torch.mm(_rows(self._from_input), self._weights[2], out=_rows(into_encoder))
        _tanh_backward(into_encoder, self._encoded, grad_input=into_encoder)
        input_bias = _total(self._from_input)
        return [
            _outer(into_encoder, self._inputs)[:, : self._parameters[0].shape[1]],
            _total(into_encoder),
            _outer(self._from_input, self._encoded),
            _outer(self._from_memory, self._memory_operand),
            input_bias,
            torch.cat((input_bias[: 2 * size], _total(self._from_memory[..., 2 * size :]))),
        ]

    def _prepare_recurrence(self) -> None:
        """Slicing costs as much as a small kernel, so every step's views are made here."""
        gates, size = self._from_input.float(), self._memory.shape[-1]
        self._gates = [(step, step[:, : 2 * size], *step.chunk(3, dim=1)) for step in gates]
        self._gate_gradient = torch.zeros_like(gates[0])
        self._work = [torch.zeros_like(self._memory[0]) for _ in range(3)]
        self._memories, self._memory_operands = self._memory.unbind(), self._memory_operand.unbind()
        self._by_step = list(zip(self._from_input, self._from_memory, strict=True))

    def _recur(self, keeps: bool) -> None:
        """From `_from_input` and the first memory, the later ones. `keeps` is for a backward."""
        memories, recall_weight, memory_bias = self._memories, self._weights[3].T, self._weights[5]
        for step, (from_input, from_memory) in enumerate(self._by_step):
            gates, switches, reset, update, candidate = self._gates[step]
            before = self._memory_operands[step].copy_(memories[step])
            recalled = torch.addmm(memory_bias, before, recall_weight, out=from_memory).float()
            recalled_switches, recalled_candidate = recalled.split(switches.shape[1], dim=1)
            gates.copy_(from_input)
            switches.add_(recalled_switches).sigmoid_()
            _tanh_(candidate.addcmul_(reset, recalled_candidate))
            torch.lerp(candidate, memories[step], update, out=memories[step + 1])

    def _recur_backward(self, gradients: Tensor) -> None:
        """From the gradients of the memories, those of `_from_input` and `_from_memory`."""
        carried, kept, work = self._work
        reset_gradient, update_gradient, candidate_gradient = self._gate_gradient.chunk(3, dim=1)
        product, size = self._product[0], carried.shape[1]
        carried.zero_()
        for step in reversed(range(self.steps)):
            _, _, reset, update, candidate = self._gates[step]
            from_input, from_memory = self._by_step[step]
            carried.add_(gradients[step])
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
                recalled = torch.mm(from_memory, self._weights[3], out=product).float()
                torch.add(recalled, kept, out=carried)


def _rows(sequence: Tensor) -> Tensor:
    return sequence.flatten(0, 1)


def _total(sequence: Tensor) -> Tensor:
    return _rows(sequence).sum(0).float()


def _outer(outputs: Tensor, operand: Tensor) -> Tensor:
    """A weight's gradient. Left to split so long a sum, CUDA may add its parts in bfloat16."""
    if outputs.is_cuda and outputs.dtype != torch.float32:
        return torch.mm(_rows(outputs).T, _rows(operand), out_dtype=torch.float32)
    return (_rows(outputs).T @ _rows(operand)).float()


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gru: FastGRU, keeps: bool, *parameters: Tensor) -> Tensor:
        ctx.gru = gru
        gru._forward(keeps)
        return gru._memory[1:].detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.gru._backward(gradients[0])
