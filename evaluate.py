"""The leaderboard's number for a weights file, or the paired difference between two."""

# ruff: noqa: E402
from rover.system.machine import usable_cores, use_one_thread_per_task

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

from rover.report.choice import choose_courses
from rover.run import measure
from rover.system import flags
from rover.system.errors import RoverError, clear_errors, require_between, require_device
from rover.system.files import policy_file
from rover.trials import worlds
from rover.trials.courses import Courses, SimulatorName, choose_simulator
from rover.trials.statistics import Estimate, possible

QUANTILES = (0.0, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0)
MAX_TRIALS = 10**7
Scores = NDArray[np.float64]


@dataclass(frozen=True)
class Options:
    """Score a weights file as the leaderboard does. Given two, compare them on the same worlds."""

    file: tyro.conf.Positional[Path]
    """A rover-gru-v1 weights file, or the folder of a run."""
    other: tyro.conf.Positional[Path | None] = None
    """A second one. The difference is reported as OTHER minus FILE."""
    trials: int = 1024
    """How many worlds to play of each split."""
    seed: int = 0
    """Chooses the worlds. Training and its choice of export never use any of them."""
    split: str | None = None
    """One split alone, such as train or your own. None means train, screen and the run's pools."""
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


def play(
    policy: Any, courses: Courses, chosen: list[int], cut_holds: bool, wipe_memory: bool
) -> tuple[Scores, float | None]:
    """Each world's score, and the share of the split's zones that were crossed once entered."""
    from rover.trials import scoring

    def read(runner: Any) -> Scores:
        scores = runner.numpy(runner.scores)
        if courses.simulator == "contest":
            return np.outer((1, 0, 0), scores)
        from rover.sim.biomes.splits import zones_crossed

        return np.vstack((scores, *zones_crossed(runner.simulator.zones(np.arange(len(scores))))))

    cores, size = (usable_cores(), None) if courses.device == "cpu" else (1, scoring.GPU_BATCH)
    scores, crossed, entered = scoring.play(
        partial(scoring.PolicyDriver, policy, wipe_memory), courses.open, chosen, cores=cores,
        size=size, cut_holds=cut_holds, read=read,
        watch=partial(tqdm, desc=courses.split, leave=False, disable=None),
    )  # fmt: skip
    return scores, float(crossed.sum() / entered.sum()) if entered.any() else None


def summarise(scores: Scores) -> dict[str, Any]:
    return {
        "mean": float(scores.mean()),
        "std": float(scores.std()),
        "trials": len(scores),
        "standard_error": Estimate.of(scores).error,
        "quantiles": {f"{share:g}": float(np.quantile(scores, share)) for share in QUANTILES},
        "scores": scores.tolist(),
    }


def compare(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """Second minus first, world by world, which cancels most of the luck of the draw."""
    difference = Estimate.of(np.subtract(second["scores"], first["scores"]))
    interval = difference.interval
    return {
        "mean": difference.mean,
        "standard_error": difference.error,
        "interval": interval and possible(*interval, first["mean"]),
    }


def evaluate(options: Options) -> dict[str, Any]:
    """The first split's figures are at the top level, beside `splits` and `overall`."""
    require_between("trials", options.trials, 1, MAX_TRIALS)
    require_between("seed", options.seed, 0)
    if options.paired and (options.other or not (options.cut_holds or options.wipe_memory)):
        raise RoverError("--paired takes one file, and --cut-holds or --wipe-memory")
    require_device(options.device, "cpu")
    simulator = choose_simulator(options.simulator)
    if options.device != "cpu" and (options.cut_holds or simulator == "contest"):
        raise RoverError("--device cuda needs --simulator embedded, and cannot cut holds")
    as_asked = (options.cut_holds, options.wipe_memory)
    entries = [(options.file, *((False, False) if options.paired else as_asked))]
    if options.other or options.paired:
        entries.append((options.other or options.file, *as_asked))
    files = [policy_file(path) for path, *_ in entries]
    shares, spec = choose_courses(options.split, simulator, files, options.device)

    from rover import weights  # it loads torch, which takes seconds, so a typo is refused first

    policies = [weights.load(file, spec) for file in files]
    chosen = worlds.draw(worlds.REPORT, options.seed, options.trials)
    results: list[dict[str, Any]] = []
    for policy, (path, cut_holds, wipe_memory) in zip(policies, entries, strict=True):
        splits: dict[str, dict[str, Any]] = {}
        for courses, share in shares.items():
            scores, crossed = play(policy, courses, chosen, cut_holds, wipe_memory)
            where = {"simulator": courses.simulator, "split": courses.split, "weight": share}
            splits[courses.split] = where | summarise(scores) | {"zones_crossed": crossed}
        columns = ({name: one[key] for name, one in splits.items()} for key in ("weight", "scores"))
        played = {"file": str(path), "cut_holds": cut_holds, "wipe_memory": wipe_memory}
        measured = {"splits": splits, "overall": summarise(measure.overall(*columns))}
        results.append(played | next(iter(splits.values())) | measured)
    first, *others = results
    result = first | {"device": options.device, "seed": options.seed, "worlds": chosen}
    for other in others:
        by_split = {
            name: compare(one, other["splits"][name]) for name, one in first["splits"].items()
        }
        measured = {"splits": by_split, "overall": compare(first["overall"], other["overall"])}
        result |= {"other": other, "difference": compare(first, other) | measured}
    return result


def _rows(entry: dict[str, Any]) -> dict[str, Any]:
    return entry["splits"] | ({"overall": entry["overall"]} if len(entry["splits"]) > 1 else {})


def describe(result: dict[str, Any]) -> str:
    lines, width = [], max(map(len, _rows(result)))
    for entry in filter(None, (result, result.get("other"))):
        notes = ", holds cut short" * entry["cut_holds"] + ", memory wiped" * entry["wipe_memory"]
        lines.append(f"{entry['file']}{notes}: seed {result['seed']}, trials {entry['trials']}")
        for name, row in _rows(entry).items():
            mean = Estimate(row["mean"], row["standard_error"], row["trials"])
            line = f"  {name:<{width}}  mean {mean:.1f} m, standard deviation {row['std']:.1f} m"
            if row.get("zones_crossed") is not None:
                line += f", {row['zones_crossed']:.0%} of zones crossed"
            lines.append(line + (f", {row['simulator']} simulator" if "simulator" in row else ""))
        quantiles = (f"{float(share):.0%} {x:.0f}" for share, x in entry["quantiles"].items())
        lines.append(f"  quantiles on {entry['split']}, m: {', '.join(quantiles)}")
    if "difference" in result:
        lines.append("second minus first:")
        for name, row in _rows(result["difference"]).items():
            lines.append(f"  {name:<{width}}  {row['mean']:+.1f} m")
            if row["interval"]:
                low, high = row["interval"]
                verdict = "better" if low > 0 else "worse" if high < 0 else "not shown to differ"
                lines[-1] += f", 95% interval {low:+.1f} to {high:+.1f} m: the second is {verdict}"
    return "\n".join(lines)


def main() -> None:
    with clear_errors():
        options = flags.parse(Options)
        result = evaluate(options)
        print(json.dumps(result) if options.json else describe(result))


if __name__ == "__main__":
    main()
