"""How the simulator's functions are compiled, and the arithmetic that they share."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from numba import njit
from numba.core import config

Record = Any  # one element of a structured array, whose fields numba exposes as attributes
Table = Any  # an array of such elements

config.DISABLE_JIT = 0  # whatever NUMBA_DISABLE_JIT says: plain Python cannot read the records
# Kernels allocate nothing, so reference counting (`_nrt`) would be pure overhead.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "arcp", "nsz"},
    "_nrt": False,
}
_PACKAGE = Path(__file__).parent
# What ends up in machine code. Biomes are data, apart from a few facts about the anchors.
_OTHERS = ("biome", "biomes/known", "core", "formula", "../rules")
_SOURCES = [*sorted(_PACKAGE.glob("[a-z]*.py")), *(_PACKAGE / f"../{name}.py" for name in _OTHERS)]
FINGERPRINT = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only other kernels call."""
    return cast(
        Function,
        njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(
            function
        ),
    )


def entry_point[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code between runs."""
    # numba notices edits only to the entry point's own file. The name is part of the cache's key,
    # so this makes an edit to any kernel recompile.
    function.__qualname__ += f"_{FINGERPRINT}"
    return cast(Function, _Cached(function))


class _Cached:
    """numba raises where its cache is damaged or cannot be written. Other errors come again."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.dispatcher = njit(**_OPTIONS)(function)
        with suppress(RuntimeError):  # neither the source folder nor a home can be written
            self.dispatcher.enable_caching()

    def __call__(self, *arguments: Any) -> Any:
        with suppress(Exception):
            return self.dispatcher(*arguments)
        with suppress(OSError):
            if not self.dispatcher.signatures:
                self.dispatcher.recompile()  # which empties the cache
            return self.dispatcher(*arguments)
        self.dispatcher = njit(**_OPTIONS)(self.dispatcher.py_func)
        return self.dispatcher(*arguments)


@kernel
def wait_for_others() -> None:
    """On a GPU, until every thread that builds this terrain has come here. A core works alone."""


@kernel
def clip(value: float, low: float, high: float) -> float:
    floored = value if value > low else low
    return floored if floored < high else high


@kernel
def saturate(value: float) -> float:
    return clip(value, 0.0, 1.0)


@kernel
def smoothstep(value: float) -> float:
    part = saturate(value)
    return part * part * (3.0 - 2.0 * part)
