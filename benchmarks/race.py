"""Us against two peers: same simulator, runner, cores, wall time and scoring worlds."""

import os

from rover.system.machine import usable_cores, use_one_thread_per_task

PEER_ENVIRONMENT = dict(os.environ)  # peers may use torch's threads
use_one_thread_per_task()

# ruff: noqa: E402
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import tyro
from matplotlib.figure import Figure

from benchmarks import commands
from benchmarks.drivers import scripted
from rover import weights
from rover.run.checkpoint import Checkpoint, checkpoint_path
from rover.run.logger import METRICS_NAME, read_metrics
from rover.system.errors import clear_errors
from rover.system.files import require_writable
from rover.trials import worlds
from rover.trials.courses import Courses
from rover.trials.scoring import Driver, PolicyDriver, play
from rover.trials.statistics import Estimate

TARGET = 150.0  # m
SNAPSHOTS = (0.05, 0.075, 0.1, 0.125, 0.15, 0.2, 0.25, 0.35, 0.5, 0.65, 0.8, 1.0)  # of the budget
COURSES = Courses("embedded")
NAMES = {
    "ours": "this trainer",
    "sb3": "RecurrentPPO, two LSTMs",
    "sb3_shared": "RecurrentPPO, one LSTM",
    "starter": "starter's PPO",
}
Snapshot = tuple[float, int, Callable[[], Driver]]  # seconds, ticks, and how to play it


@dataclass(frozen=True)
class Options:
    seconds: float = 120.0
    """The wall time of each run, start-up included."""
    seeds: tuple[int, ...] = (1,)
    """One run of each trainer for each."""
    trials: int = 1024
    """Worlds for the final score. Points on the curve get a quarter as many."""
    plot: Path = Path("race.png")
    """Where to draw score against seconds."""


def run_ours(folder: Path, seed: int, times: list[float]) -> list[Snapshot]:
    """An ordinary run, whose checkpoints are read from outside as they appear."""
    simulator, began, snapshots = COURSES.open(1), time.monotonic(), []
    with ThreadPoolExecutor(1) as pool:
        flags = ("--device", "cpu", "--simulator", COURSES.simulator)
        run = pool.submit(commands.train, folder, times[-1], seed, *flags)
        for due in times[:-1]:
            time.sleep(max(0.0, began + due - time.monotonic()))
            if checkpoint_path(folder).exists():
                saved = Checkpoint.load(checkpoint_path(folder))
                snapshots.append((saved.seconds, saved.ticks, weights.Policy.of(saved.state)))
        run.result()
    ticks = read_metrics(folder / METRICS_NAME)[-1]["ticks"]
    snapshots.append((times[-1], ticks, weights.load(folder, simulator.spec)))
    return [(seconds, ticks, partial(PolicyDriver, policy)) for seconds, ticks, policy in snapshots]


def run_peer(peer: str, folder: Path, seed: int, times: list[float]) -> list[Snapshot]:
    saved = folder / "snapshots"
    flags = [
        "--peer",
        peer,
        "--output",
        saved,
        "--seed",
        seed,
        "--threads",
        usable_cores(),
        "--times",
        *times,
    ]
    command = [sys.executable, "-m", "benchmarks.peers", *map(str, flags)]
    subprocess.run(command, cwd=commands.ROOT, env=PEER_ENVIRONMENT, check=True)
    return pickle.loads(saved.read_bytes())


def main(options: Options) -> None:
    require_writable(options.plot, ".png")
    times = (options.seconds * np.array(SNAPSHOTS)).tolist()
    chosen = worlds.draw(worlds.REPORT, 0, options.trials)
    score = partial(play, open_simulator=COURSES.open, cores=usable_cores())
    score(partial(scripted, "gas"), worlds=chosen[:1])  # so that nobody pays for compiling
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    axes = figure.subplots()
    print(
        f"{COURSES.simulator} simulator, {usable_cores()} cores, "
        f"{options.seconds:g} s, seeds {options.seeds}"
    )
    print(f"{'trainer':<26}{'ticks/s':>10}{'score, m':>14}  seconds to {TARGET:.0f} m")
    for colour, (trainer, name) in enumerate(NAMES.items()):
        rates, finals, arrivals = [], [], []
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder:
                run = run_ours if trainer == "ours" else partial(run_peer, trainer)
                *early, (seconds, ticks, last) = run(Path(folder), seed, times)
            rates.append(ticks / seconds)
            finals.append(score(last, worlds=chosen))
            curve = [
                (at, score(driver, worlds=chosen[: max(1, len(chosen) // 4)]).mean())
                for at, _, driver in early
            ]
            curve.append((seconds, finals[-1].mean()))
            arrivals.append(
                next((f"{at:.0f}" for at, metres in curve if metres >= TARGET), "never")
            )
            label = name if seed == options.seeds[0] else None
            axes.plot(*np.transpose(curve), "o-", color=f"C{colour}", markersize=3, label=label)
        # Over seeds where there are several, since they differ by more than worlds do.
        final = Estimate.of(np.mean(finals, axis=1) if len(finals) > 1 else finals[0])
        print(
            f"{name:<26}{np.mean(rates):>10,.0f}{f'{final:.1f}':>14}  {', '.join(arrivals)}",
            flush=True,
        )
    axes.axhline(TARGET, color="grey", linewidth=0.8, linestyle="--")
    axes.set(xlabel="wall time, s", ylabel="argmax score on fresh worlds, m", xlim=0, ylim=0)
    axes.legend(loc="lower right")
    axes.grid(alpha=0.3)
    figure.savefig(options.plot, dpi=110)


if __name__ == "__main__":
    with clear_errors():
        main(tyro.cli(Options))
