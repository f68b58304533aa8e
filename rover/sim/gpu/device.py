"""The embedded simulator on a GPU. Its state is torch's memory, and it runs on torch's stream."""

import ctypes
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rover import rules
from rover.sim import core, ptx
from rover.sim.gpu import twins
from rover.sim.physics.catalogue import Catalogue
from rover.sim.physics.kernel import Table
from rover.sim.physics.state import ROVER, WORLD
from rover.sim.physics.terrain import WAVES
from rover.system.errors import RoverError
from rover.trials.simulator import Hold, Integers, Spec

RESET_BLOCKS = 2048


class DeviceSimulator:
    """As `EmbeddedSimulator`, on tensors. `hold` and `respawn` never wait for the device.

    With the CPU for its `device` it runs the CPU's kernels, so that tests can do without a GPU.
    """

    spec, xp = Spec(), torch

    def __init__(self, slots: int, pools: core.Pools, device: torch.device | str) -> None:
        self.slots, self.pools, self.device = slots, pools, torch.device(device)
        on_gpu = self.device.type == "cuda"
        if on_gpu and (self.device.index or 0) >= (found := torch.cuda.device_count()):
            raise RoverError(f"--device {device} needs an NVIDIA GPU, and torch finds {found}")
        self._layout: Callable[[Any], Any] = twins.narrow if on_gpu else np.dtype
        self._hold: Callable[..., None] = partial(_call_on_cpu, core.hold_all)
        self._reset: Callable[..., None] = partial(_call_on_cpu, core.reset_all)
        self.rovers, self.worlds = self._records(slots, ROVER), self._records(slots, WORLD)
        if on_gpu:
            torch.cuda.set_device(self.rovers.bytes.device)
            self._hold = partial(_launch, "hold_all", math.ceil(slots / twins.HOLD_THREADS))
            self._reset = partial(_launch, "reset_all", min(slots, RESET_BLOCKS))
        *tables, signals = pools.catalogue
        self._catalogue = Catalogue._make(
            (*map(self._upload, tables), self._tensor(signals, on_gpu))
        )
        self._parts, self._waves = self._upload(core.whole_terrain()), self._tensor(WAVES)
        self._members, self._slots = self._tensor(pools.members), self._tensor(np.arange(slots))
        self._no_pools = self._slots.new_zeros(slots, 2)

    def reset(self, slots: Integers, seeds: Integers, trial_start: bool) -> Tensor:
        self._members.copy_(torch.from_numpy(self.pools.members))
        columns = (np.arange(self.slots)[slots], seeds, np.zeros_like(seeds))
        rows = map(self._tensor, (*columns, self.pools.spans_of(seeds)))
        obs = self._waves.new_empty(len(slots), rules.OBS_DIM)
        self._reset(*self._courses(), *rows, trial_start, obs)
        return obs

    def respawn(self, due: Tensor, worlds: Tensor, attempts: Tensor, obs: Tensor) -> None:
        slots = torch.where(due, self._slots, -1)
        self._reset(*self._courses(), slots, worlds, attempts, self._no_pools, False, obs)

    def hold(self, words: Tensor, obs: Tensor) -> Hold:
        if words.shape[1:] != (self.slots,) or obs.shape != (self.slots, rules.OBS_DIM):
            raise ValueError(f"words and sensors must be for {self.slots} slots")
        kinds = (torch.float32, torch.float32, torch.bool)
        hold: list[Any] = [words.new_empty(words.shape, dtype=kind) for kind in kinds]
        self._hold(self.rovers, self.worlds, *self._catalogue, words.int().contiguous(), obs, *hold)
        return Hold(*hold)

    def zones(self, slots: Integers) -> Table:
        """A copy of their zones, [slots, ZONES]."""
        dtype, start, *_ = self.worlds.dtype.fields["zones"]
        found = self.worlds.bytes[self._tensor(slots), start : start + dtype.itemsize]
        return found.cpu().numpy().view(dtype.base)

    def _courses(self) -> tuple[Any, ...]:
        state = (self.rovers, self.rovers.bytes, self.worlds, self._parts, self._catalogue.biomes)
        return *state, self._members, self._waves, self.pools.only_biome

    def _tensor(self, array: Any, narrow: bool = False) -> Tensor:
        return torch.tensor(array, dtype=torch.float32 if narrow else None, device=self.device)

    def _records(self, count: int, dtype: Any) -> "Records":
        dtype = self._layout(dtype)
        return Records(
            torch.zeros(count, dtype.itemsize, device=self.device, dtype=torch.uint8), dtype
        )

    def _upload(self, table: Table) -> "Records":
        table = table.astype(self._layout(table.dtype))
        return Records(self._tensor(table.view(np.uint8).reshape(-1, table.itemsize)), table.dtype)


class Records:
    """A structured array, which torch can hold only as `bytes` [records, size]."""

    def __init__(self, content: Tensor, dtype: Any) -> None:
        self.bytes, self.dtype = content, dtype

    def numpy(self) -> Table:
        return self.bytes.cpu().numpy().view(self.dtype)[:, 0]


def _call_on_cpu(entry_point: Callable[..., None], *arguments: Any) -> None:
    entry_point(*(one if isinstance(one, int) else one.numpy() for one in arguments))


def parameters(*arguments: Any) -> list[int]:
    """What numba's kernels take for these numbers and arrays, 64 bits each."""
    words: list[int] = []
    for one in arguments:
        if isinstance(one, int):
            words.append(int(one))
            continue
        if isinstance(one, Records):
            tensor, shape, size = one.bytes, one.bytes.shape[:1], one.dtype.itemsize
        else:
            tensor, shape, size = one, one.shape, one.itemsize
        if not tensor.is_contiguous():
            raise ValueError("the kernels take only contiguous tensors")
        strides = [size * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        words += [0, 0, math.prod(shape), size, tensor.data_ptr(), *shape, *strides]
    return words


def _launch(name: str, blocks: int, *arguments: Any) -> None:
    words = np.array(parameters(*arguments), np.int64)
    addresses = words.ctypes.data + words.itemsize * np.arange(len(words))
    threads = twins.HOLD_THREADS if name == "hold_all" else twins.RESET_THREADS
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    function = _function(name, torch.cuda.current_device())
    _driver(
        "cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, 0, stream, addresses.ctypes, None
    )


@cache
def _function(name: str, device: int) -> ctypes.c_void_p:
    """Loaded into the context that torch has made for the current `device`."""
    code, module, function = ptx.load()[name], ctypes.c_void_p(), ctypes.c_void_p()
    _driver("cuModuleLoadData", ctypes.byref(module), code.encode())
    _driver("cuModuleGetFunction", ctypes.byref(function), module, ptx.entry_name(code).encode())
    return function


@cache
def _libcuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _driver(call: str, *arguments: Any) -> None:
    """Three calls are all that is needed, and any binding for them could disturb torch's own."""
    if status := getattr(_libcuda(), call)(*arguments):
        text = ctypes.c_char_p()
        _libcuda().cuGetErrorString(status, ctypes.byref(text))
        raise RoverError(f"the GPU's driver refused {call}: {(text.value or b'').decode()}")
