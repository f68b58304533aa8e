"""train.py, with two mishaps that no stand-in can bring about: NaN gradients and a full disk."""

import os
from pathlib import Path

import numpy as np
from arena import faults
from helpers import small_disk

import train
from rover.run import budget, logger

# A short run that still exports, and tells of its progress, along the way.
budget.NOMINAL_TICKS_PER_SECOND, logger.LINE_SECONDS = 5000, 0.1
reward, write = train.training_reward, Path.write_bytes
squeezed = small_disk(Path(os.environ["ROVER_PLATFORM_OUTPUT"]), 600_000)
train.training_reward = lambda *given: (
    {"x": given[0].x * np.nan} if faults.strikes("nan") else reward(*given)
)
Path.write_bytes = lambda *given: (squeezed if faults.strikes("disk") else write)(*given)
train.main()
