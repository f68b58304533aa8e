"""`python -m rover.report`: one HTML page on how a policy drives, and why it fails."""

# ruff: noqa: E402
from rover.system.machine import usable_cores, use_one_thread_per_task

use_one_thread_per_task()

import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import tyro

from rover.report.choice import choose_courses
from rover.run import measure
from rover.run.logger import METRICS_NAME, read_metrics
from rover.system import flags
from rover.system.errors import clear_errors, require_between
from rover.system.files import policy_file, require_writable, staged
from rover.system.processes import parallel_map
from rover.trials import worlds
from rover.trials.courses import SimulatorName

MAX_TRIALS = 50_000  # every trial's path is kept, at about 25 kB each


@dataclass(frozen=True)
class Options:
    """Play a policy, and write a self-contained HTML report."""

    path: tyro.conf.Positional[Path]
    """A weights file, or a run's folder, which adds the learning curve."""
    output: Path = Path("report.html")
    """Where to write the page."""
    trials: int = 1024
    """How many worlds to play of each split."""
    seed: int = 0
    """Chooses the worlds, as in evaluate.py."""
    split: str | None = None
    """Which biomes the worlds hold. None means the known ones, new ones and the run's pools."""
    simulator: SimulatorName | None = None
    """None means the contest's wherever any of its packages is installed, else the embedded one."""


def sound_metrics(path: Path) -> list[dict[str, Any]]:
    """What can be read of a run's metrics, with a message about the rest."""
    try:
        metrics = read_metrics(path)
        lines = len(path.read_bytes().splitlines()) if path.is_file() else 0
    except OSError as error:
        print(f"Drawing no curves: {error}", file=sys.stderr)
        return []
    if lines > len(metrics):
        print(f"Left out {lines - len(metrics)} damaged lines of {path}", file=sys.stderr)
    return metrics


def write_report(options: Options) -> None:
    require_between("trials", options.trials, 1, MAX_TRIALS)
    require_between("seed", options.seed, 0)
    path = policy_file(options.path)
    shares, spec = choose_courses(options.split, options.simulator, [path])
    require_writable(options.output, ".html")

    # These load torch and matplotlib, which takes seconds, so a typo is refused first.
    from rover import weights
    from rover.report.page import render
    from rover.report.trace import record
    from rover.trials.scoring import BATCH

    policy = weights.load(path, spec)
    metrics = sound_metrics(options.path / METRICS_NAME)
    chosen = worlds.draw(worlds.REPORT, options.seed, options.trials)
    batches = [chosen[start : start + BATCH] for start in range(0, len(chosen), BATCH)]
    played, scores = {}, {}
    for courses in shares:
        recorded = parallel_map(partial(record, policy, courses), batches, usable_cores())
        trials = [trial for batch in recorded for trial in batch]
        scores[courses.split] = [trial.score for trial in trials]
        # Ideas that are drawn from the new biomes would wear them out as a test.
        if options.split or courses.split != measure.NEW_TO_REPORT:
            played[courses] = trials
    rows: dict[str, Any] = {
        f"{one.split}, on the {one.simulator} simulator": scores[one.split] for one in shares
    }
    if len(shares) > 1:
        rows["overall"] = measure.overall({one.split: shares[one] for one in shares}, scores)
    page = render(path, options.seed, rows, dict(reversed(played.items())), metrics)
    with staged(options.output) as draft:
        draft.write_text(page, "utf-8", errors="replace")
    print(f"Wrote {options.output}")


def main() -> None:
    with clear_errors():
        write_report(flags.parse(Options))


if __name__ == "__main__":
    main()
