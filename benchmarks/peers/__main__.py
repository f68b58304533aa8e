"""Trains one peer in its own process, and saves snapshots for `benchmarks.race` to score."""

# ruff: noqa: E402
import time

STARTED = time.monotonic()

import importlib
import pickle
from pathlib import Path
from typing import Literal

import torch
import tyro


def main(
    peer: Literal["sb3", "sb3_shared", "starter"],
    output: Path,
    seed: int,
    threads: int,
    times: list[float],
) -> None:
    """Take a snapshot at each of `times`, in seconds since the process began, and then stop."""
    torch.set_num_threads(threads)
    snapshots = []
    for ticks, take in importlib.import_module(f"benchmarks.peers.{peer}").train(seed):
        if (seconds := time.monotonic() - STARTED) >= times[0]:
            snapshots.append((seconds, ticks, take()))
            if not (times := [later for later in times if later > seconds]):
                break
    output.write_bytes(pickle.dumps(snapshots))


tyro.cli(main)
