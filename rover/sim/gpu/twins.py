"""The kernels' twins for a GPU: the same source, in 32 bits, with threads in place of loops."""

from collections.abc import Callable
from functools import cache
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numba import typeof, types
from numba.extending import is_jitted

from rover.sim import core
from rover.sim.formula import MAX_VALUES, ROW
from rover.sim.physics import kernel, state
from rover.sim.physics.catalogue import Catalogue

HOLD_THREADS = 32  # per block, one for each slot
RESET_THREADS = 256  # per block, which builds one terrain at a time


@cache
def narrow(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The layout of a record on the GPU. An RTX 5090 does float64 at 1/64 of its float32 rate."""
    if dtype.names:
        return np.dtype([(name, narrow(dtype[name])) for name in dtype.names], align=True)
    if dtype.subdtype:
        return np.dtype((narrow(dtype.base), dtype.shape))
    return np.dtype({"<f8": "f4", "<i8": "i4"}.get(dtype.str, dtype))


def compile_for(capability: tuple[int, int]) -> dict[str, str]:
    from unittest.mock import patch

    import numba_cuda  # noqa: F401  (without it, `numba.cuda` is numba's own, outdated one)
    from numba import cuda

    def array(dtype: Any, dimensions: int = 1) -> Any:
        return typeof(np.zeros((1,) * dimensions, dtype))

    rovers, worlds, biomes, effects, rows, parts = (
        array(narrow(dtype))
        for dtype in (state.ROVER, state.WORLD, state.BIOME, state.EFFECT, ROW, state.PART)
    )
    floats, integers = array("f4", 2), array("i8")
    signatures = (
        (rovers, worlds, biomes, effects, rows, array("f4"), array("i4", 2), floats, floats, floats,
         array("?", 2)),
        (rovers, array("u1", 2), worlds, parts, biomes, integers, array("f4", 3), types.int64,
         integers, integers, integers, array("i8", 2), types.int64, floats),
    )  # fmt: skip
    options = {"device": False, "abi": "numba", "fastmath": True, "cc": capability}
    # numba-cuda asks the card for its capability, though only an entry point's counts.
    card = SimpleNamespace(compute_capability=capability)
    with patch("numba.cuda.dispatcher.get_current_device", lambda: card):
        return {
            entry.__name__: cuda.compile(entry, signature, launch_bounds=threads, **options)[0]
            for entry, signature, threads in zip(
                _entry_points(), signatures, (HOLD_THREADS, RESET_THREADS), strict=True
            )
        }


def _entry_points() -> tuple[Callable[..., None], ...]:
    """As those of `core.py`, with threads in place of the loop, and scratch space of their own."""
    from numba import cuda

    hold_slot, reset_slot = _twin(core.hold_slot), _twin(core.reset_slot)
    rover_dtype, part_dtype = narrow(state.ROVER), narrow(state.PART)
    nodes, copy = state.NODES // RESET_THREADS, _record_copier()

    def hold_all(rovers, worlds, biomes, effects, rows, _, words, obs, x, rewards, ended):  # type: ignore[no-untyped-def]
        slot = cuda.grid(1)
        if slot < len(rovers):
            rover = cuda.local.array(1, rover_dtype)[0]  # so that it lives in registers
            catalogue = Catalogue(biomes, effects, rows, cuda.local.array(MAX_VALUES, np.float32))
            copy(rover, rovers[slot])
            hold_slot(rover, worlds[slot], catalogue, slot, words, obs, x, rewards, ended)
            copy(rovers[slot], rover)

    def reset_all(  # type: ignore[no-untyped-def]
        rovers, rover_bytes, worlds, _, biomes, members, waves, only_biome,
        slots, seeds, attempts, pools, trial_start, obs,
    ):  # fmt: skip
        part = cuda.local.array(1, part_dtype)[0]
        part.first, part.stop = nodes * cuda.threadIdx.x, nodes * (cuda.threadIdx.x + 1)
        for index in range(cuda.blockIdx.x, len(slots), cuda.gridDim.x):
            slot = slots[index]
            if slot >= 0:
                reset_slot(
                    rovers[slot], rover_bytes[slot], worlds[slot], part, biomes,
                    members[pools[index, 0] : pools[index, 1]], only_biome, waves,
                    seeds[index], attempts[index], trial_start != 0, obs[index],
                )  # fmt: skip

    return hold_all, reset_all


@cache
def _twin(original: Any) -> Any:
    """A kernel for the GPU: the same bytecode, over constants and globals in float32.

    numba still takes an integer times a float for a float64, so kernels write `float(integer)`.
    """
    from numba import cuda

    if original is kernel.wait_for_others:
        return cuda.syncthreads
    function, names = original.py_func, original.py_func.__code__.co_names

    def narrowed(value: Any) -> Any:
        if isinstance(value, float):
            return np.float32(value)
        if type(value) is tuple:
            return tuple(map(narrowed, value))
        if isinstance(value, np.ndarray):
            return value.astype(narrow(value.dtype))
        if isinstance(value, ModuleType) and value is not np:
            stand_in = ModuleType(value.__name__)
            vars(stand_in).update(used(vars(value)))
            return stand_in
        return _twin(value) if is_jitted(value) else value

    def used(scope: dict[str, Any]) -> dict[str, Any]:
        return {name: narrowed(scope[name]) for name in names if name in scope}

    code = function.__code__.replace(co_consts=narrowed(function.__code__.co_consts))
    scope = used(function.__globals__) | {"float": np.float32, "__name__": function.__module__}
    return cuda.jit(FunctionType(code, scope), device=True, fastmath=True, forceinline=True)


def _record_copier() -> Any:
    """Copies a record word by word, where an assignment would go byte by byte."""
    from llvmlite import ir
    from numba.cuda.extending import intrinsic

    def copy(_: Any, target: Any, source: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, records: Any) -> None:
            word = ir.IntType(32)
            into, out_of = (builder.bitcast(record, word.as_pointer()) for record in records)
            for index in range(source.size // 4):
                at = [word(index)]
                builder.store(builder.load(builder.gep(out_of, at)), builder.gep(into, at))

        return types.void(target, source), emit

    return intrinsic(copy)
