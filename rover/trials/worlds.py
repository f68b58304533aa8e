"""A world is a seed. Reports, the choice of export and training each draw from their own range."""

import zlib
from collections.abc import Sequence

import numpy as np

REPORT = range(2**29)
SELECTION = range(2**29, 2**30)
TRAINING = range(2**30, 2**31)
OPEN = "novel-open"  # the one frozen split that `--mix` may train on


def draw(purpose: range, seed: int | Sequence[int] | np.random.Generator, count: int) -> list[int]:
    """`count` worlds. Asking for more with the same seed extends the same list.

    A generator in place of the seed carries on from where it was.
    """
    worlds = np.random.default_rng(seed).integers(purpose.start, purpose.stop, count)
    return [int(world) for world in worlds]


def attempt_seed(world: int, attempt: int) -> int:
    """The first attempt's seed also draws the zones. Later ones redraw only the base terrain."""
    return zlib.crc32(f"{world}/{attempt}".encode()) >> 1 if attempt else world
