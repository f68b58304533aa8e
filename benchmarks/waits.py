"""Times the other things that a user waits for, small and large."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks import commands
from rover.training.run.logger import METRICS_NAME, read_metrics

ENV = "rover.sim.env:MarsRover-v0"


def time_command(name: str, *arguments: object) -> None:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{name} failed")
    print(
        f"{name}: {time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB", flush=True
    )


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
        for cache in ("cold", "warm"):
            commands.train(folder, 15, 1, "--device", "cpu")
            first = read_metrics(folder / METRICS_NAME)[0]
            print(f"start-up to first update, {cache}: {first['seconds']:.1f} s", flush=True)
        for trials in (1, 100, 1000, 10_000):
            time_command(
                f"evaluate.py, {trials} trials",
                commands.ROOT / "evaluate.py",
                folder,
                "--trials",
                trials,
            )
        time_command(
            "report, 1024 trials", "-m", "rover.report", folder, "--output", folder / "report.html"
        )
        time_command(
            "replay", "-m", "rover.report.replay", folder, "--output", folder / "replay.gif"
        )
        for slots in (1, 1024):
            time_steps(slots, 800)


if __name__ == "__main__":
    main()
