"""Times the other things that a user waits for, small and large."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks import commands
from rover.run.logger import METRICS_NAME, read_metrics

ENV = "rover.sim.env:MarsRover-v0"
TRAIN, EVALUATE = (shlex.quote(f"{commands.ROOT}/{name}.py") for name in ("train", "evaluate"))
EXPERIMENT = "-m rover.experiment base= deep=--epochs=2 --seeds 1 2 --ticks 2e5 --trials 64"
EXPERIMENT += " --splits train"
KNOWN = "warm --split train --trials"
GRID = "gamma=.91,.92,.93,.94,.95,.96,97 clip=.1,.2,.3,.4,.5,.6"
# Each runs in a folder that holds a short run, `warm`, and a recipe with a typo.
COMMANDS = {
    **{f"evaluate, {n} trials": f"{EVALUATE} {KNOWN} {n}" for n in (1, 1000, 10_000)},
    **{f"report, {n} trials": f"-m rover.report {KNOWN} {n}" for n in (16, 1024)},
    "evaluate, with its defaults": f"{EVALUATE} warm",
    "report, with its defaults": "-m rover.report warm",
    "replay, 5 s": "-m rover.report.replay warm --from 10 --to 15",
    "replay, 120 s": "-m rover.report.replay warm",
    "replay as CSV, 5 s": "-m rover.report.replay warm --from 10 --to 15 --output a.csv",
    "replay as CSV, 120 s": "-m rover.report.replay warm --output a.csv",
    "train --recipe, one rollout": f"{TRAIN} --recipe warm --output again",
    "train --init, one rollout": f"{TRAIN} --init warm --ticks 1 --output init",
    "experiment, 4 runs of 200k ticks": EXPERIMENT,
    "the same, with every run kept": EXPERIMENT,
    "submit --recipe": "-m rover.submission --recipe warm",
    "submit --check": "-m rover.submission --check submission.zip",
    "submit --rehearse, 5M ticks": "-m rover.submission --rehearse submission.zip --seconds 5",
}
TYPOS = {
    "train, a flag": f"{TRAIN} --gama 0.9",
    "train, a recipe": f"{TRAIN} --recipe typo.toml",
    "train, a pool": f"{TRAIN} --mix tra 0.1",
    "train, a file": f"{TRAIN} --init wram",
    "evaluate": f"{EVALUATE} warm --split trian",
    "report": "-m rover.report wram",
    "replay": "-m rover.report.replay warm --form 3",
    "experiment": "-m rover.experiment base= other=--gama=0.9",
    "experiment, late among 42 variants": f"-m rover.experiment --grid {GRID}",
    "submit": "-m rover.submission --recipe typo.toml",
}


def time_command(name: str, words: str, folder: Path, should_fail: bool = False) -> None:
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    command = [sys.executable, *shlex.split(words)]
    process = subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if bool(status) != should_fail:
        raise SystemExit(f"{name} ended with status {status}")
    seconds = time.perf_counter() - start
    print(f"{name}: {seconds:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB", flush=True)


def time_steps(slots: int, steps: int) -> None:
    env = gymnasium.make_vec(ENV, slots) if slots > 1 else gymnasium.make(ENV)
    actions = np.ones(slots, int) if slots > 1 else 1
    env.reset(seed=0)
    env.step(actions)
    start = time.perf_counter()
    for _ in range(steps):
        env.step(actions)
    each = (time.perf_counter() - start) / steps / slots
    print(f"Gymnasium env, {slots} slots: {each * 1e6:.1f} µs a decision", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        os.environ["NUMBA_CACHE_DIR"] = str(folder / "kernels")
        os.environ["PYTHONPATH"] = str(commands.ROOT)
        for cache in ("cold", "warm"):
            commands.python(commands.ROOT / "train.py", "--ticks", 1, "--output", folder / cache)
            first = read_metrics(folder / cache / METRICS_NAME)[0]
            print(f"start-up to first update, {cache}: {first['seconds']:.1f} s", flush=True)
        (folder / "typo.toml").write_text("gama = 0.9")
        for name, words in COMMANDS.items():
            time_command(name, words, folder)
        for name, words in TYPOS.items():
            time_command(f"refusing a typo: {name}", words, folder, should_fail=True)
        for slots in (1, 1024):
            time_steps(slots, 800)


if __name__ == "__main__":
    main()
