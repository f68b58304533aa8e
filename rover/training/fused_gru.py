"""`FastGRU` for a GPU: all the steps of the recurrence are one Triton kernel, forward or backward.

A program takes a block of slots through time, with their memory in registers. It reads each gate's
weights when it needs them: all three do not fit into the 99 KiB of shared memory of an RTX 5090.
"""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"
import triton
import triton.language as tl
from torch import Tensor

from rover.training.fast_gru import FastGRU

BLOCK = 32  # slots for each program
_OPTIONS = {"num_warps": 8, "num_stages": 1}


@triton.jit
def _weights(weight, gate: tl.constexpr, size: tl.constexpr):
    """One gate's, [output, input]."""
    units = tl.arange(0, size)
    return tl.load(weight + (gate * size + units[:, None]) * size + units[None, :])


@triton.jit
def _keep(address, gate, mask):
    """In float16, since bfloat16 could not tell a gate of 0.998 from one of 1."""
    tl.store(address.to(tl.pointer_type(tl.float16)), gate.to(tl.float16), mask)


@triton.jit
def _kept(address, mask):
    return tl.load(address.to(tl.pointer_type(tl.float16)), mask, 0.0).to(tl.float32)


@triton.jit
def forward(
    from_input, from_memory, memory, operand, weight, bias,
    steps, slots, size: tl.constexpr, block: tl.constexpr, keeps: tl.constexpr,
):  # fmt: skip
    """With `keeps`, the gates take the place of `from_input`, for the backward pass."""
    units = tl.arange(0, size)[None, :]
    narrow: tl.constexpr = weight.dtype.element_ty
    rows = (tl.program_id(0) * block + tl.arange(0, block)[:, None]).to(tl.int64)
    mask = rows < slots
    state = tl.load(memory + rows * size + units, mask, 0.0)
    for _ in range(steps):
        at, before = rows * 3 * size + units, state.to(narrow)
        reset = tl.load(from_input + at, mask, 0.0).to(tl.float32)
        update = tl.load(from_input + at + size, mask, 0.0).to(tl.float32)
        candidate = tl.load(from_input + at + 2 * size, mask, 0.0).to(tl.float32)
        reset = tl.sigmoid(
            reset + tl.dot(before, _weights(weight, 0, size).T) + tl.load(bias + units)
        )
        update = tl.sigmoid(
            update + tl.dot(before, _weights(weight, 1, size).T) + tl.load(bias + size + units)
        )
        recalled = tl.dot(before, _weights(weight, 2, size).T) + tl.load(bias + 2 * size + units)
        candidate = 2 * tl.sigmoid(2 * (candidate + reset * recalled)) - 1
        if keeps:
            tl.store(operand + rows * size + units, before, mask)
            _keep(from_input + at, reset, mask)
            _keep(from_input + at + size, update, mask)
            _keep(from_input + at + 2 * size, candidate, mask)
            _keep(from_memory + at + 2 * size, recalled, mask)
        state = candidate + update * (state - candidate)
        rows += slots
        tl.store(memory + rows * size + units, state, mask)


@triton.jit
def backward(
    from_input, from_memory, gradients, operand, weight,
    steps, slots, size: tl.constexpr, block: tl.constexpr,
):  # fmt: skip
    """Replaces what `forward` kept with the gradients of the two products."""
    units = tl.arange(0, size)[None, :]
    narrow: tl.constexpr = weight.dtype.element_ty
    rows = (tl.program_id(0) * block + tl.arange(0, block)[:, None]).to(tl.int64)
    mask = rows < slots
    rows += steps * slots
    carried = tl.zeros((block, size), tl.float32)
    for _ in range(steps):
        rows -= slots
        at = rows * 3 * size + units
        reset, update = _kept(from_input + at, mask), _kept(from_input + at + size, mask)
        candidate = _kept(from_input + at + 2 * size, mask)
        recalled = _kept(from_memory + at + 2 * size, mask)
        before = tl.load(operand + rows * size + units, mask, 0.0).to(tl.float32)
        carried += tl.load(gradients + rows * size + units, mask, 0.0)
        tl.debug_barrier()  # all is read before any is overwritten
        into_candidate = carried * (1 - update) * (1 - candidate * candidate)
        into_update = (carried * (before - candidate) * update * (1 - update)).to(narrow)
        into_reset = (into_candidate * recalled * reset * (1 - reset)).to(narrow)
        into_recalled = (into_candidate * reset).to(narrow)
        tl.store(from_input + at, into_reset, mask)
        tl.store(from_input + at + size, into_update, mask)
        tl.store(from_input + at + 2 * size, into_candidate.to(narrow), mask)
        tl.store(from_memory + at, into_reset, mask)
        tl.store(from_memory + at + size, into_update, mask)
        tl.store(from_memory + at + 2 * size, into_recalled, mask)
        carried = tl.dot(into_reset, _weights(weight, 0, size), carried * update)
        carried = tl.dot(into_update, _weights(weight, 1, size), carried)
        carried = tl.dot(into_recalled, _weights(weight, 2, size), carried)


class FusedGRU(FastGRU):
    """For matrix products in 16 bits."""

    def _prepare_recurrence(self) -> None:
        self._grid = (triton.cdiv(self.slots, BLOCK),)
        self._sizes = (self.steps, self.slots, self._memory.shape[-1], BLOCK)

    def _recur(self, keeps: bool) -> None:
        forward[self._grid](
            self._from_input, self._from_memory, self._memory, self._memory_operand,
            self._weights[3], self._parameters[5].data, *self._sizes, keeps, **_OPTIONS,
        )  # fmt: skip

    def _recur_backward(self, gradients: Tensor) -> None:
        backward[self._grid](
            self._from_input, self._from_memory, gradients.contiguous(), self._memory_operand,
            self._weights[3], *self._sizes, **_OPTIONS,
        )  # fmt: skip
