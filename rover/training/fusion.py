"""On a GPU, joins small operations into few kernels: the GRU's by hand, and the rest by torch."""

import os
import tempfile
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any

import torch

from agent import Agent
from rover.system.errors import RoverError
from rover.training.fast_gru import FastGRU

_enabled = False


def enable(wanted: bool) -> None:
    """For this process. Triton then needs a C compiler, and somewhere to write."""
    global _enabled
    _enabled = wanted
    if wanted:  # their own defaults need a home, and a name for the user
        folder = Path(tempfile.gettempdir(), f"rover-fused-{os.getuid()}")
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(folder))
        os.environ.setdefault("TRITON_CACHE_DIR", str(folder / "triton"))


def fused[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """`function`, through `torch.compile` once that is enabled."""
    options: dict[str, Any] = {"compile_threads": 1}  # a pool takes longer to start than it saves
    compiled = cache(lambda: torch.compile(function, dynamic=False, options=options))

    @wraps(function)
    def call(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        return (compiled() if _enabled else function)(*arguments, **named)

    return call


def fastest_gru(agent: Agent, steps: int, slots: int, dtype: torch.dtype) -> FastGRU:
    if not _enabled or dtype == torch.float32:
        return FastGRU(agent, steps, slots, dtype)
    from rover.training.fused_gru import FusedGRU  # Triton comes only with torch for CUDA

    gru = FusedGRU(agent, steps, slots, dtype)
    require_same(agent, gru, FastGRU(agent, steps, slots, dtype))
    return gru


def require_same(agent: Agent, *pair: FastGRU) -> None:
    """On this very card and batch, since a compiler's mistake could only slow the learning."""
    like, shape = agent.actor.weight, (pair[0].steps, pair[0].slots)
    inputs = like.new_empty(*shape, agent.input_dim).normal_()
    weights = like.new_empty(*shape, agent.hidden_size).uniform_(-1, 1)
    parameters, results = [*agent.encoder.parameters(), *agent.gru.parameters()], []
    for gru in pair:
        memory = gru(inputs, weights[0])
        results.append([memory, *torch.autograd.grad(memory, parameters, weights)])
    for ours, plain in zip(*results, strict=True):
        if not (ours - plain).norm() <= 0.05 * plain.norm():
            raise RoverError("the fused GRU does not compute what the plain one does")
