"""The GPU's figures in one command: speed, scores, scoring time and agreement with the CPU."""

# ruff: noqa: E402
from rover.system.machine import use_one_thread_per_task

use_one_thread_per_task()

import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import torch
import tyro
from numpy.typing import NDArray

from benchmarks import commands
from rover import weights
from rover.experiment.commands import has_gpu
from rover.run.logger import METRICS_NAME, read_metrics
from rover.system.errors import RoverError, clear_errors
from rover.trials import worlds
from rover.trials.courses import Courses
from rover.trials.runner import TrialRunner
from rover.trials.scoring import GPU_BATCH, PolicyDriver, decisions, play
from rover.trials.simulator import Spec
from rover.trials.statistics import Estimate
from rover.weights import Policy

TRIALS = 4096
EXPORTS = 40  # in the longest run: more than the hour has, and than torch has streams
TESTS = commands.ROOT / "tests/training/test_on_a_gpu.py"


def train(*words: object) -> tuple[str, float]:
    """The run's log, and the most GiB that it added to what is in use on the card."""
    free = [torch.cuda.mem_get_info()[0]]
    with TemporaryFile("w+") as log:
        run = subprocess.Popen([sys.executable, *map(str, words)], stderr=log)
        while run.poll() is None:
            free.append(torch.cuda.mem_get_info()[0])
            time.sleep(0.2)
        log.seek(0)
        if run.returncode:
            raise RoverError(log.read())
        return log.read(), (free[0] - min(free)) / 2**30


def on_gpu(policy: Policy, split: str, trials: int) -> NDArray[np.float64]:
    opener, chosen = Courses("embedded", split, "cuda").open, worlds.draw(worlds.REPORT, 0, trials)
    return play(partial(PolicyDriver, policy), opener, chosen, size=GPU_BATCH)


def describe(policy: Policy, split: str) -> str:
    runner = TrialRunner(Courses("embedded", split, "cuda").open(TRIALS))
    for _ in decisions(runner, PolicyDriver(policy), worlds.draw(worlds.REPORT, 0, TRIALS)):
        pass
    early = runner.numpy(runner.attempts > 1).mean()
    return f"{split} {Estimate.of(runner.numpy(runner.scores)):.1f} m, {early:.0%} end early"


def ticks_per_second(folder: Path) -> float:
    """From the first line of the log to the last, so with exports but without the start-up."""
    first, *_, last = read_metrics(folder / METRICS_NAME)
    return (last["ticks"] - first["ticks"]) / (last["seconds"] - first["seconds"])


def main(
    output: Path = Path("runs/gpu"),
    budgets: tuple[float, ...] = (30, 300),
    splits: tuple[str, ...] = ("train", "novel-open", "screen"),
    cores: int = 6,
    seed: int = 1,
    baseline: Path | None = None,
) -> None:
    """Train for each of BUDGETS, in seconds, and score on SPLITS.

    BASELINE is a checkout of another release, which trains for the first budget too. Last come the
    tests that need a GPU, one of which needs ROVER_REFERENCE.
    """
    if not has_gpu():
        raise RoverError("this benchmark needs an NVIDIA GPU, and torch finds none")
    runs = {f"{seconds:g}s": (commands.ROOT, seconds) for seconds in budgets}
    runs = {"baseline": (baseline, budgets[0])} | runs if baseline else runs
    for name, (root, seconds) in runs.items():
        flags = ("--seconds", seconds, "--seed", seed, "--workers", cores, "--device", "cuda")
        exports = ("--exports", EXPORTS) * (seconds == max(budgets) and name != "baseline")
        log, memory = train(root / "train.py", *flags, *exports, "--output", output / name)
        rate = ticks_per_second(output / name) / 1e6
        print(f"{name}: {rate:.1f}M ticks/s, {memory:.1f} GiB. {log.splitlines()[-1]}", flush=True)
    policy = weights.load(output / name, Spec())
    chosen = worlds.draw(worlds.REPORT, 0, 16384)
    scoring = ("--split", "train", "--simulator", "embedded")
    cpu = np.array(commands.evaluate(output / name, len(chosen), *scoring)["scores"])
    gpu = on_gpu(policy, "train", len(chosen))
    print(
        f"{len(chosen)} worlds: CPU {cpu.mean():.1f} m, GPU less CPU {Estimate.of(gpu - cpu):.2f} m"
    )
    began = time.perf_counter()
    on_gpu(policy, "train", 10_000)
    print(f"10,000 trials: {time.perf_counter() - began:.2f} s")
    for name in runs:
        policy = weights.load(output / name, Spec())
        print(f"{name}:", "; ".join(describe(policy, split) for split in splits), flush=True)
    print(commands.python("-m", "pytest", "-q", "-rs", TESTS))


if __name__ == "__main__":
    with clear_errors():
        tyro.cli(main)
