"""Compiles the kernels for a GPU: the same source, in 32 bits, through numba-cuda to PTX.

That needs no GPU. The driver turns the PTX into code for whichever card it finds, so running it
needs neither numba-cuda nor any one version of CUDA. `python -m rover.sim.ptx` fills the cache.
"""

import ctypes
import hashlib
import json
import os
import re
import site
import subprocess
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numba import typeof, types
from numba.extending import is_jitted

from rover.errors import RoverError, clear_errors
from rover.files import staged
from rover.processes import die_with_parent
from rover.sim import core, kernel, state
from rover.sim.catalogue import Catalogue
from rover.sim.formula import MAX_VALUES, ROW

OLDEST_GPU = (7, 5)
HOLD_THREADS = 32  # per block, one for each slot
RESET_THREADS = 256  # per block, which builds one terrain at a time
_KEY = hashlib.sha256(kernel.FINGERPRINT.encode() + Path(__file__).read_bytes()).hexdigest()[:12]
_FOLDERS = (os.environ.get("NUMBA_CACHE_DIR"), Path(__file__).with_name("__pycache__"))
CACHES = [Path(folder, f"kernels-{_KEY}.ptx.z") for folder in _FOLDERS if folder]
# Where requirements-cuda.txt is installed: apart, because torch has its own versions of some of it.
COMPILER = Path(sys.prefix, "cuda-compiler")
_LIBRARIES = {
    "nvidia-cuda-nvcc-cu12": "nvidia/cuda_nvcc/nvvm/lib64/libnvvm.so",
    "nvidia-cuda-nvrtc-cu12": "nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
}


@cache
def narrow(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The layout of a record on the GPU. An RTX 5090 does float64 at 1/64 of its float32 rate."""
    if dtype.names:
        return np.dtype([(name, narrow(dtype[name])) for name in dtype.names], align=True)
    if dtype.subdtype:
        return np.dtype((narrow(dtype.base), dtype.shape))
    return np.dtype({"<f8": "f4", "<i8": "i4"}.get(dtype.str, dtype))


@cache
def load() -> dict[str, str]:
    """The PTX of `hold_all` and `reset_all`, from the cache if it is there."""
    for path in CACHES:
        with suppress(OSError, zlib.error):
            return json.loads(zlib.decompress(path.read_bytes()))
    program = f"import sys; sys.path[:] = {list(map(str, sys.path))}; from rover.sim import ptx; "
    compiler = subprocess.run(
        [sys.executable, "-Wignore", "-c", f"{program}ptx._print_compiled({_KEY!r})"],
        capture_output=True,
        errors="replace",
        preexec_fn=die_with_parent,
    )
    if compiler.returncode:
        cause = compiler.stderr.strip() or f"its compiler ended with status {compiler.returncode}"
        raise RoverError(f"the simulator cannot be compiled for a GPU: {cause}")
    found = compiler.stdout.splitlines()[-1]
    with suppress(OSError):
        CACHES[0].parent.mkdir(exist_ok=True)
        with staged(CACHES[0]) as draft:
            draft.write_bytes(zlib.compress(found.encode()))
            draft.chmod(0o644)
    return json.loads(found)


def _print_compiled(key: str) -> None:
    """Only for a fresh process, in which torch has loaded none of its own CUDA packages."""
    if key != _KEY:
        sys.exit("its source has changed since this command began")
    sys.path.insert(0, str(COMPILER))
    site.addsitedir(str(COMPILER))  # a .pth file there makes `numba.cuda` mean numba-cuda
    try:
        # numba-cuda takes a library that is loaded, and otherwise the newest in site-packages.
        for package, library in _LIBRARIES.items():
            ctypes.CDLL(str(metadata.distribution(package).locate_file(library)))
        print(json.dumps(compile_for(OLDEST_GPU)))
    except ImportError as error:
        install = f"pip install --no-deps --upgrade --target {COMPILER} -r requirements-cuda.txt"
        sys.exit(f"{error}. Install the package's [cuda] extra, or in a checkout: {install}")
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")


def entry_name(ptx: str) -> str:
    return re.findall(r"\.entry (\w+)", ptx)[0]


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


if __name__ == "__main__":
    with clear_errors():
        load()
