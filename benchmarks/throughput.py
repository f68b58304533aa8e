"""Ticks per second of training, beside the simulator's alone on the same cores."""

# ruff: noqa: E402
from rover.system.machine import use_one_thread_per_task

use_one_thread_per_task()

import shlex
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tyro

from benchmarks import commands
from rover import rules
from rover.run.logger import METRICS_NAME, read_metrics
from rover.sim.core import EmbeddedSimulator, compile_kernels
from rover.sim.drivers import SCRIPTS
from rover.system.errors import clear_errors
from rover.system.processes import parallel_map
from rover.trials import worlds
from rover.trials.runner import TrialRunner
from rover.trials.scoring import decisions
from rover.trials.statistics import Estimate

SLOTS = 512


@dataclass(frozen=True)
class Options:
    workers: tuple[int, ...] = (1, 2)
    """Numbers of cores to try."""
    seconds: float = 60.0
    """The budget of each run."""
    seeds: tuple[int, ...] = (1,)
    """One run for each."""
    trials: int = 1024
    """Worlds that each run's policy is scored on."""
    flags: str = "--device cpu"
    """For train.py."""


def simulator_alone(seed: int) -> tuple[float, float, float]:
    """Microseconds per tick, per reset, and per tick with its share of resets, under `best`."""
    compile_kernels()
    simulator, spent = EmbeddedSimulator(SLOTS), {"hold": 0.0, "reset": 0.0}
    runner = TrialRunner(simulator)

    def timed(call: Callable[..., object], name: str, *arguments: Any) -> object:
        start, result = time.perf_counter(), call(*arguments)
        spent[name] += 1e6 * (time.perf_counter() - start)
        return result

    for name in spent:
        setattr(simulator, name, partial(timed, getattr(simulator, name), name))
    chosen = worlds.draw(worlds.REPORT, seed, SLOTS)
    for _ in decisions(runner, lambda runner: SCRIPTS["best"](runner.obs), chosen):
        pass
    ticks, resets = runner.ticks.sum(), runner.attempts.sum()
    return spent["hold"] / ticks, spent["reset"] / resets, sum(spent.values()) / ticks


def main(options: Options) -> None:
    for cores in options.workers:
        tick, reset, both = np.mean(
            list(parallel_map(simulator_alone, range(cores), cores)), axis=0
        )
        alone = cores / both * 1e6
        print(
            f"{cores} cores, simulator alone: {tick:.3f} µs a tick, "
            f"{reset:.0f} µs a reset, {alone / 1e6:.2f}M ticks/s"
        )
        rates, overall, scores = [], [], []
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder:
                flags = ("--workers", cores, *shlex.split(options.flags))
                commands.train(Path(folder), options.seconds, seed, *flags)
                first, *lines = read_metrics(Path(folder) / METRICS_NAME)
                scores.append(commands.evaluate(Path(folder), options.trials)["mean"])
            phases = [
                sum(line.get(f"{name}_seconds", 0) for line in lines)
                for name in ("collect", "update")
            ]
            rates.append((lines[-1]["ticks"] - first["ticks"]) / sum(phases))
            overall.append(lines[-1]["ticks"] / options.seconds)
        rate = np.mean(rates)
        rest = rules.TICKS_PER_DECISION * (cores / rate * 1e6 - both)
        print(
            f"  training: {rate / 1e6:.2f}M ticks/s ({rate / alone:.0%} of that, "
            f"{phases[1] / sum(phases):.0%} of the time updating), "
            f"{rest:.1f} µs per decision per core outside the simulator\n"
            f"  whole run, start-up and exports included: {np.mean(overall) / 1e6:.2f}M ticks/s, "
            f"score {Estimate.of(scores):.1f} m",
            flush=True,
        )


if __name__ == "__main__":
    with clear_errors():
        main(tyro.cli(Options))
