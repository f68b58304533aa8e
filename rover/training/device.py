"""Where the network runs, in what precision, and how its work is replayed on a GPU."""

import time
from collections.abc import Callable

import torch

from agent import Agent
from rover import rules
from rover.errors import RoverError
from rover.training.recurrence import Recurrence, Trunk


def matmul_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "auto":
        if device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        precision = "bfloat16" if native else "float32"
    return torch.bfloat16 if precision == "bfloat16" else torch.float32


def pin(device: torch.device, *tensors: torch.Tensor) -> None:
    """Let a GPU reach these host tensors directly, so that no core has to copy them."""
    for tensor in tensors if device.type == "cuda" else ():
        status = torch.cuda.cudart().cudaHostRegister(tensor.data_ptr(), tensor.nbytes, 0)
        torch.cuda.check_error(int(status))


def wait_for(device: torch.device) -> None:
    """Sleep until a GPU has caught up. The usual wait spins, on a core that could simulate."""
    if device.type == "cuda":
        event = torch.cuda.Event(blocking=True)
        event.record()
        event.synchronize()


class Replayed:
    """Calls `work`, which may touch only tensors that outlive it.

    On a GPU, the first call also records it as a CUDA graph. Later calls replay that, in one launch
    instead of hundreds.
    """

    def __init__(self, work: Callable[[], object], device: torch.device) -> None:
        self._work, self._device = work, device
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        if self._device.type != "cuda":
            self._work()
        elif self._graph:
            self._graph.replay()
        else:
            torch.cuda.synchronize()
            stream, self._graph = torch.cuda.Stream(self._device), torch.cuda.CUDAGraph()
            with torch.cuda.stream(stream):
                self._work()
            with torch.cuda.graph(self._graph, stream=stream):
                self._work()


def _seconds_per_decision(device: torch.device, precision: str, slots: int) -> float:
    steps, dtype = 8, matmul_dtype(precision, device)
    agent = Agent(rules.HIDDEN_SIZE, len(rules.MACROS)).to(device)
    recurrence = Recurrence(Trunk(agent, dtype), steps, slots)
    inputs = torch.randn(steps, slots, agent.input_dim, device=device).to(dtype)
    memory = agent.initial(slots, device)
    training_pass = Replayed(
        lambda: recurrence.backward(inputs, recurrence.forward(inputs, memory)), device
    )
    times = []
    for _ in range(5):
        start = time.perf_counter()
        training_pass()
        wait_for(device)
        times.append(time.perf_counter() - start)
    return sorted(times)[2] / (steps * slots)


def require_faster(device: torch.device, precision: str, cores: int) -> None:
    """Raise unless `device` trains the network faster than all the cores together would."""
    on_device = _seconds_per_decision(device, precision, 2048)
    on_cores = _seconds_per_decision(torch.device("cpu"), precision, 128) / cores
    if on_device >= on_cores:
        raise RoverError(
            f"{device} takes {on_device * 1e6:.2f} µs a decision, and the CPU {on_cores * 1e6:.2f}"
        )
