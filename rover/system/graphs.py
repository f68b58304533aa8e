"""Replays thousands of small GPU operations with one launch."""

import gc
import logging
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import torch

from rover.system.processes import heartbeat

log = logging.getLogger(__name__)


def graphed[Result](
    work: Callable[..., Result], device: torch.device | str
) -> Callable[..., Result]:
    """`work`, which takes only numbers, as a CUDA graph. On the CPU it is `work` itself.

    On a GPU the numbers arrive as tensors, and after a few calls no Python in `work` runs again:
    it must keep its state in tensors, and change them in place. Its result is overwritten by the
    next call. If it reads a value back from the GPU, it goes on running as plain Python.
    """
    return _Graph(work, device) if torch.device(device).type == "cuda" else work


_streams: "dict[torch.cuda.Stream, weakref.ref[_Graph[Any]]]" = {}


def _own_stream(graph: "_Graph[Any]", device: torch.device | str) -> torch.cuda.Stream:
    """One that no other live graph has. torch hands out the same 32 in turn, and a graph's end
    frees its stream's cuBLAS workspace, whoever else is using it (pytorch issue 193402).
    """
    free = [stream for stream, owner in _streams.items() if owner() is None]
    stream = free[0] if free else torch.cuda.Stream(device)
    _streams[stream] = weakref.ref(graph)
    return stream


class _Graph[Result]:
    def __init__(self, work: Callable[..., Result], device: torch.device | str) -> None:
        self._work, self._device, self._calls = work, device, 0
        self._stream, self._reads_back = _own_stream(self, device), False
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *numbers: float) -> Result:
        heartbeat.beat()
        self._calls += 1
        if self._calls == 1:
            self._numbers = [torch.zeros((), device=self._device) for _ in numbers]
        for tensor, number in zip(self._numbers, numbers, strict=True):
            tensor.fill_(number)
        if self._reads_back:
            return self._work(*self._numbers)
        if self._calls <= 2:
            return self._rehearse(watch=self._calls == 2)  # the first call may set things up
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            gc.disable()  # the end of another graph would spoil the capture
            try:
                with torch.cuda.graph(self._graph, stream=self._stream):
                    self._result = self._work(*self._numbers)
            finally:
                gc.enable()
        self._graph.replay()
        return self._result

    def _rehearse(self, watch: bool) -> Result:
        """On the graph's own stream, where libraries then have their workspaces."""
        self._stream.wait_stream(torch.cuda.current_stream())
        caught: list[Any]
        with torch.cuda.stream(self._stream), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn" if watch else "default")
            result = self._work(*self._numbers)
            torch.cuda.set_sync_debug_mode("default")
        self._stream.synchronize()
        for warning in caught:
            if "synchronizing CUDA operation" in str(warning.message) and not self._reads_back:
                where = f"{warning.filename}, line {warning.lineno}"
                log.warning("The GPU must wait for Python at %s, which is slow.", where)
                self._reads_back = True
        return result
