"""The leaderboard's number for a weights file, or the paired difference between two."""

# ruff: noqa: E402
from rover.machine import usable_cores, use_one_thread_per_task

use_one_thread_per_task()

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tyro
from numpy.typing import NDArray
from tqdm import tqdm

from rover import worlds
from rover.courses import Courses, SimulatorName, choose_simulator
from rover.errors import RoverError, clear_errors, require_between, require_device
from rover.files import policy_file
from rover.statistics import Estimate, possible

QUANTILES = (0.0, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0)
MAX_TRIALS = 10**7


@dataclass(frozen=True)
class Options:
    """Score a weights file as the leaderboard does. Given two, compare them on the same worlds."""

    file: tyro.conf.Positional[Path]
    """A rover-gru-v1 weights file, or the folder of a run."""
    other: tyro.conf.Positional[Path | None] = None
    """A second one. The difference is reported as OTHER minus FILE."""
    trials: int = 1024
    """How many worlds to play."""
    seed: int = 0
    """Chooses the worlds. Training and its choice of export never use any of them."""
    split: str = "train"
    """train, fold-a (b, c), novel-open or your own; for final reports, unseen or novel-closed."""
    simulator: SimulatorName | None = None
    """None means the contest's wherever any of its packages is installed, else the embedded one."""
    device: str = "cpu"
    """cpu, or cuda or cuda:N for the embedded simulator and the network on a GPU."""
    cut_holds: bool = False
    """Play as the starter does: in batches of 64, where any ending cuts every hold short."""
    wipe_memory: bool = False
    """Clear the memory at each respawn, not just at a trial's start."""
    paired: bool = False
    """Play FILE by the rules, and again with the two options above, and compare the two."""
    json: bool = False
    """Print one JSON object, with every world's score."""


def summarise(scores: NDArray[np.float64]) -> dict[str, Any]:
    return {
        "mean": float(scores.mean()),
        "std": float(scores.std()),
        "trials": len(scores),
        "standard_error": Estimate.of(scores).error,
        "quantiles": {f"{share:g}": float(np.quantile(scores, share)) for share in QUANTILES},
        "scores": scores.tolist(),
    }


def compare(first: NDArray[np.float64], second: NDArray[np.float64]) -> dict[str, Any]:
    """Second minus first, world by world, which cancels most of the luck of the draw."""
    difference = Estimate.of(second - first)
    interval = difference.interval
    return {
        "mean": difference.mean,
        "standard_error": difference.error,
        "interval": interval and possible(*interval, float(first.mean())),
    }


def evaluate(options: Options) -> dict[str, Any]:
    require_between("trials", options.trials, 1, MAX_TRIALS)
    require_between("seed", options.seed, 0)
    if options.paired and (options.other or not (options.cut_holds or options.wipe_memory)):
        raise RoverError("--paired takes one file, and --cut-holds or --wipe-memory")
    require_device(options.device, "cpu")
    courses = Courses(choose_simulator(options.simulator), options.split, options.device)
    on_gpu = options.device != "cpu"
    if on_gpu and (options.cut_holds or courses.simulator == "contest"):
        raise RoverError("--device cuda needs --simulator embedded, and cannot cut holds")
    as_asked = (options.cut_holds, options.wipe_memory)
    entries = [(options.file, *((False, False) if options.paired else as_asked))]
    if options.other or options.paired:
        entries.append((options.other or options.file, *as_asked))
    files = [policy_file(path) for path, *_ in entries]
    spec = courses.open(1).spec

    # These load torch, which takes seconds, so a typo is refused first.
    from rover import weights
    from rover.scoring import GPU_BATCH, PolicyDriver, play

    policies = [weights.load(file, spec) for file in files]
    chosen = worlds.draw(worlds.REPORT, options.seed, options.trials)
    results, all_scores = [], []
    with tqdm(total=len(entries) * len(chosen), disable=None, leave=False, unit=" trials") as bar:
        for policy, (path, cut_holds, wipe_memory) in zip(policies, entries, strict=True):
            scores = play(
                partial(PolicyDriver, policy, wipe_memory),
                courses.open,
                chosen,
                cores=1 if on_gpu else usable_cores(),
                size=GPU_BATCH if on_gpu else None,
                cut_holds=cut_holds,
                on_batch=bar.update,
            )
            played = {"file": str(path), "cut_holds": cut_holds, "wipe_memory": wipe_memory}
            results.append(played | summarise(scores))
            all_scores.append(scores)
    result = results[0] | {"simulator": courses.simulator, "split": courses.split}
    result |= {"device": options.device, "seed": options.seed, "worlds": chosen}
    if len(results) == 2:
        result |= {"other": results[1], "difference": compare(*all_scores)}
    return result


def describe(result: dict[str, Any]) -> str:
    lines = [f"{result['simulator']} simulator, {result['split']} split, seed {result['seed']}"]
    for entry in filter(None, (result, result.get("other"))):
        notes = ", holds cut short" * entry["cut_holds"] + ", memory wiped" * entry["wipe_memory"]
        error = entry["standard_error"]
        quantiles = (f"{float(share):.0%} {x:.0f}" for share, x in entry["quantiles"].items())
        lines += [
            f"{entry['file']}{notes}",
            f"  mean {entry['mean']:.1f} m, standard deviation {entry['std']:.1f} m, "
            f"trials {entry['trials']}"
            + ("" if error is None else f", standard error {error:.1f} m"),
            f"  quantiles, m: {', '.join(quantiles)}",
        ]
    if difference := result.get("difference"):
        lines.append(f"second minus first: {difference['mean']:+.1f} m")
        if difference["interval"]:
            low, high = difference["interval"]
            verdict = "better" if low > 0 else "worse" if high < 0 else "not shown to differ"
            lines[-1] += f", 95% interval {low:+.1f} to {high:+.1f} m: the second is {verdict}"
    return "\n".join(lines)


def main() -> None:
    with clear_errors():
        options = tyro.cli(Options)
        result = evaluate(options)
        print(json.dumps(result) if options.json else describe(result))


if __name__ == "__main__":
    main()
