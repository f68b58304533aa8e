"""The flags of an experiment."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from rover.run import measure

DEFAULT_TICKS = 5e7  # past the point at which train.py reports a run that has learned nothing


@dataclass(frozen=True)
class Options:
    """Train variants over seeds, and compare each with the first: base= "patient=--gamma 0.99"."""

    variants: tyro.conf.Positional[tuple[str, ...]] = ()
    """Each is NAME=FLAGS for train.py, or NAME=@FOLDER for the runs kept from earlier code."""
    grid: tuple[str, ...] = ()
    """Each is SETTING=A,B,... Every combination is a variant, on top of the first one's flags."""
    ticks: float | None = None
    """The budget of each run, in experience. None means 5e7, unless --seconds is given."""
    seconds: float | None = None
    """The budget of each run in wall time, for changes that alter speed. Keep the machine idle."""
    seeds: tuple[int, ...] = (1, 2, 3, 4, 5)
    """Each variant is trained once on each. Three show only large differences."""
    trials: int = 1024
    """Worlds of each split that every policy is scored on."""
    splits: tuple[str, ...] = ("train", measure.NEW_TO_REPORT)
    """What to score on, beside every pool of --mix. All but train count as new biomes."""
    common: str = ""
    """Flags for every variant. A variant's own override them."""
    start: Path | None = None
    """A run's folder. Every variant continues from its checkpoint, for one budget more."""
    at_once: int | None = None
    """Runs at a time, sharing the cores. None means one a core, or 1 with a GPU or --seconds."""
    output: Path = Path("runs")
    """Folder for the runs, the table and the page."""

    @property
    def budget(self) -> dict[str, float]:
        if self.seconds is not None:
            return {"seconds": self.seconds}
        return {"ticks": DEFAULT_TICKS if self.ticks is None else self.ticks}
