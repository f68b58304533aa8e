"""On a GPU, joins small operations into few kernels: the GRU's by hand, and the rest by torch."""

import os
import tempfile
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

import torch

from agent import Agent
from rover.training.fast_gru import FastGRU

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_enabled = False


def enable(wanted: bool) -> None:
    """For this process. Triton then needs a C compiler, and somewhere to write."""
    global _enabled
    _enabled = wanted
    if wanted:  # their own defaults need a home, and a name for the user
        folder = Path(tempfile.gettempdir(), f"rover-fused-{os.getuid()}")
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(folder))
        os.environ.setdefault("TRITON_CACHE_DIR", str(folder / "triton"))


def fused(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`function`, through `torch.compile` once that is enabled."""
    options = {"compile_threads": 1}  # a pool of processes takes longer to start than it saves
    compiled = cache(lambda: torch.compile(function, dynamic=False, options=options))

    @wraps(function)
    def call(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        return (compiled() if _enabled else function)(*arguments, **named)

    return call


def fastest_gru(agent: Agent, steps: int, slots: int, dtype: torch.dtype) -> FastGRU:
    if not _enabled or dtype == torch.float32:
        return FastGRU(agent, steps, slots, dtype)
    from rover.training.fused_gru import FusedGRU  # Triton comes only with torch for CUDA

    return FusedGRU(agent, steps, slots, dtype)
