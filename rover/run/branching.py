"""Fits a checkpoint's tensors to a network that has gained or lost a head since."""

import logging
from collections.abc import Mapping

import numpy as np

from rover.policy_format import Arrays
from rover.training.optim import MATRICES

log = logging.getLogger(__name__)
MOMENTUM, SQUARE = "optimiser.momentum", "optimiser.square"


def fitted(saved: Arrays, fresh: Arrays, sizes: Mapping[str, int]) -> Arrays:
    """`saved` wherever it fits, and `fresh` elsewhere. `sizes` are the parameters', in order."""
    fits = {name for name in fresh if name in saved and saved[name].shape == fresh[name].shape}
    state = fresh | {name: saved[name] for name in fits}
    if SQUARE not in saved or fits == fresh.keys():
        return state
    # The optimiser's two are flat: the matrices' entries, if any, and then the other parameters'.
    order = [*MATRICES, *(name for name in sizes if name not in MATRICES)]
    old = np.repeat([name in fits for name in order], [sizes[name] for name in order])
    for name, unknown in ((MOMENTUM, 0.0), (SQUARE, saved[SQUARE].mean())):
        state[name], known = np.full_like(fresh[name], unknown), old[-fresh[name].size :]
        if known.sum() == saved[name].size:  # or a head is gone, and nothing says from where
            state[name][known] = saved[name]
    if new := sorted(fresh.keys() - fits - {MOMENTUM, SQUARE}):
        log.info("The checkpoint has none of these, so they start afresh: %s", ", ".join(new))
    return state
