"""Decides whether a candidate deserves to replace the exported policy."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from rover.errors import RoverError
from rover.scoring import Driver, PolicyDriver, play
from rover.simulator import Integers, Simulator
from rover.statistics import Estimate
from rover.training import distributed
from rover.trials import TrialRunner
from rover.weights import Policy

log = logging.getLogger(__name__)
FEWEST_WORLDS = 128  # over all workers
BATCH_WORLDS = 256  # per core


def play_together(
    policies: Sequence[Policy],
    open_simulator: Callable[[int], Simulator],
    worlds: Sequence[int],
    cores: int,
    has_time: Callable[[], bool],
) -> NDArray[np.float64]:
    """Scores [policies, every worker's worlds], or NaN where a simulator failed or time ran out.

    The policies share each batch, so a simulator that restarts harms them alike.
    """
    count = len(policies)

    def new_driver() -> Driver:
        drivers = [
            PolicyDriver(policy, rows=slice(index, None, count))
            for index, policy in enumerate(policies)
        ]

        def drive(runner: TrialRunner) -> Integers:
            if not has_time():
                raise RoverError("time ran out")
            return np.stack([driver(runner) for driver in drivers], axis=1).ravel()

        return drive

    batches = cores * math.ceil(len(worlds) / (cores * BATCH_WORLDS))
    size = count * math.ceil(len(worlds) / batches)
    score = partial(play, new_driver, open_simulator, cores=cores, size=size)
    try:
        scores = score(np.repeat(worlds, count).tolist())
    except RoverError as error:
        log.warning("Could not score the policy: %s", error)
        scores = np.full(count * len(worlds), np.nan)
    (everyone,) = distributed.gather(torch.from_numpy(scores))
    return everyone.reshape(-1, count).T.numpy()


def is_shown_better(candidate: NDArray[np.float64], incumbent: NDArray[np.float64]) -> bool:
    """From their scores on the same worlds: the gain must exceed its standard error."""
    gain = Estimate.of(candidate - incumbent)
    return gain.count >= FEWEST_WORLDS and gain.mean > (gain.error or 0.0)
