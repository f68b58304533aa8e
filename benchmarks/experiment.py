"""Trains named variants over seeds at equal wall time, and prints their paired differences."""

import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro

from benchmarks import commands
from rover.courses import choose_simulator
from rover.errors import RoverError, clear_errors, require_between
from rover.statistics import Estimate
from rover.training.run.checkpoint import checkpoint_path
from rover.training.run.logger import METRICS_NAME, read_metrics


@dataclass(frozen=True)
class Experiment:
    """Example: python -m benchmarks.experiment base= "patient=--gamma 0.997" """

    variants: tyro.conf.Positional[tuple[str, ...]]
    """Each is NAME=FLAGS for train.py. The rest are compared with the first."""
    seconds: float = 120.0
    """The budget of each run."""
    seeds: tuple[int, ...] = (1, 2, 3)
    """Seeds alone move a short run by several metres, so decide on three or more."""
    trials: int = 2048
    """Worlds that every policy is scored on."""
    splits: tuple[str, ...] = ("train",)
    """What to score on. For a fold, train with --common="--leave-out fold-a"."""
    common: str = ""
    """Flags for every variant."""
    start: Path | None = None
    """A run's folder. Every variant continues from its checkpoint, for --seconds more."""
    at_once: int = 1
    """Runs at a time. Give each its share of the cores with --common="--workers N"."""
    output: Path = Path("runs")
    """Each run goes to OUTPUT/NAME-SEED."""


def run(experiment: Experiment) -> None:
    variants = dict(variant.partition("=")[::2] for variant in experiment.variants)
    if not variants or len(variants) < len(experiment.variants) or not experiment.seeds:
        raise RoverError("give at least one seed, and variants with different names, as NAME=FLAGS")
    if "unseen" in experiment.splits and choose_simulator(None) == "contest":
        raise RoverError("the contest's held-out split is for final reports, never for tuning")
    require_between("at_once", experiment.at_once, 1)
    require_between("trials", experiment.trials, 1)
    # Seed by seed, so that a drift in the machine's speed touches every variant alike.
    folders = {
        (name, seed): experiment.output / f"{name}-{seed}"
        for seed in experiment.seeds
        for name in variants
    }

    def train(name: str, seed: int) -> None:
        folder, flags = folders[name, seed], shlex.split(f"{experiment.common} {variants[name]}")
        if experiment.start:
            folder.mkdir(parents=True)
            shutil.copy(checkpoint_path(experiment.start), checkpoint_path(folder))
            flags.append("--resume")
        commands.train(folder, experiment.seconds, seed, *flags)

    def score(folder: Path) -> list[float]:
        return [
            commands.evaluate(folder, experiment.trials, "--split", split)["mean"]
            for split in experiment.splits
        ]

    with ThreadPoolExecutor(experiment.at_once) as pool:
        list(pool.map(lambda key: train(*key), folders))
        scores = dict(zip(folders, pool.map(score, folders.values()), strict=True))

    table = np.array([[scores[name, seed] for seed in experiment.seeds] for name in variants])
    simulator = choose_simulator(None)
    for index, split in enumerate(experiment.splits):
        print(
            f"\n{simulator} simulator, {split}: "
            f"{experiment.trials} worlds, {experiment.seconds:g} s"
        )
        print(
            f"{'variant':<16}{'ticks':>8}{'metres':>15}{'difference':>15}  by seed; ± is over seeds"
        )
        for name, row in zip(variants, table[:, :, index], strict=True):
            lines = [read_metrics(folders[name, seed] / METRICS_NAME) for seed in experiment.seeds]
            ticks = np.mean([run[-1]["ticks"] for run in lines])
            mean, difference = Estimate.of(row), Estimate.of(row - table[0, :, index])
            by_seed = " ".join(f"{score:.1f}" for score in row)
            print(
                f"{name:<16}{ticks / 1e6:>7.0f}M{f'{mean:.1f}':>15}"
                f"{f'{difference:+.1f}':>15}  {by_seed}"
            )


if __name__ == "__main__":
    with clear_errors():
        run(tyro.cli(Experiment))
