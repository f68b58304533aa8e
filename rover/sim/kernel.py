"""How the simulator's functions are compiled, and the arithmetic that they share."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])
Record = Any  # one element of a structured array, whose fields numba exposes as attributes
Table = Any  # an array of such elements

# Kernels allocate nothing, so reference counting (`_nrt`) would be pure overhead.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "arcp", "nsz"},
    "_nrt": False,
}
_PACKAGE = Path(__file__).parent
_SOURCES = [*sorted(_PACKAGE.glob("*.py")), _PACKAGE.parent / "rules.py"]
_FINGERPRINT = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


def kernel(function: Function) -> Function:
    """Compile a function that only other kernels call."""
    return cast(
        Function,
        njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(
            function
        ),
    )


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code between runs."""
    # numba notices edits only to the entry point's own file. The name is part of the cache's key,
    # so this makes an edit to any kernel recompile.
    function.__qualname__ += f"_{_FINGERPRINT}"
    try:
        return cast(Function, njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # neither the source folder nor a home can be written
        return cast(Function, njit(**_OPTIONS)(function))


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
