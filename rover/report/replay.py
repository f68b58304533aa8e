"""`python -m rover.report.replay`: one world of the embedded simulator, as a GIF or as CSV."""

# ruff: noqa: E402
from rover.system.machine import use_one_thread_per_task

use_one_thread_per_task()

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro

from rover import rules
from rover.system import flags
from rover.system.errors import RoverError, clear_errors, require_between
from rover.system.files import policy_file, require_writable, staged
from rover.trials import worlds
from rover.trials.courses import Courses

TRIAL_SECONDS = rules.TRIAL_TICKS // rules.TICKS_PER_SECOND


@dataclass(frozen=True)
class Options:
    """Replay one trial: as an animation, or as a table with a row for each decision."""

    path: tyro.conf.Positional[Path]
    """A weights file, or a run's folder."""
    world: int = 0
    """The world's seed, as a report or `evaluate.py --json` gives it."""
    output: Path = Path("replay.gif")
    """Where to write: a .gif or a .csv file."""
    split: str = "train"
    """Which biomes the world holds, as in evaluate.py."""
    speed: int = 2
    """How many times faster than life a GIF runs. Each frame is this many decisions."""
    start: Annotated[float, tyro.conf.arg(name="from")] = 0.0
    """Leave out what comes before this second of the trial."""
    end: Annotated[float, tyro.conf.arg(name="to")] = TRIAL_SECONDS
    """Leave out what comes after this second."""


def write_replay(options: Options) -> None:
    require_between("world", options.world, 0, worlds.TRAINING.stop - 1)
    require_between("speed", options.speed, 1, 100)
    require_between("from", options.start, 0, TRIAL_SECONDS)
    require_between("to", options.end, 0, TRIAL_SECONDS)
    if options.start >= options.end:
        raise RoverError(f"--from {options.start:g} must come before --to {options.end:g}")
    path = policy_file(options.path)
    simulator: Any = Courses("embedded", options.split).open(1)
    require_writable(options.output, ".gif", ".csv")

    # These load torch and matplotlib, which takes seconds, so a typo is refused first.
    from rover import weights
    from rover.report.animation import write_gif
    from rover.report.decisions import play_world
    from rover.report.table import write_csv

    trial = play_world(weights.load(path, simulator.spec), simulator, options.world)
    shown = [
        decision
        for decision in trial
        if decision.after.seconds > options.start and decision.before.seconds < options.end
    ]
    with staged(options.output) as draft:
        if options.output.suffix.lower() == ".csv":
            write_csv(draft, shown)
        else:
            write_gif(draft, shown, simulator, options.speed)
    print(f"Wrote {options.output}: world {options.world} scores {trial[-1].after.record:.1f} m")


def main() -> None:
    with clear_errors():
        write_replay(flags.parse(Options))


if __name__ == "__main__":
    main()
