"""What a run tells its user: `metrics.jsonl`, TensorBoard curves, and a progress bar or a log."""

import json
import logging
import math
import textwrap
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from rover.run.checkpoint import Checkpoint
from rover.system.files import staged
from rover.system.shortfalls import shortfalls
from rover.training.settings import Settings

log = logging.getLogger(__name__)
METRICS_NAME, TENSORBOARD_NAME = "metrics.jsonl", "tensorboard"
LINE_SECONDS = 1.0
PLAIN_LINES = 20  # in a log, over the whole budget


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """The sound lines of a metrics file, if there is one. A damaged value reads as None."""
    lines = []
    for text in path.read_text("utf-8-sig", "replace").splitlines() if path.is_file() else ():
        with suppress(ValueError, AttributeError, RecursionError):
            line = {
                name: value if name == "simulator" or _is_number(value) else None
                for name, value in json.loads(text).items()
            }
            if None not in (line.get("seconds"), line.get("ticks")):
                lines.append(line)
    return lines


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e30


class WriteErrors:
    """Lets training outlive a failed write, such as on a full disk."""

    def __init__(self) -> None:
        self._failing: set[Path] = set()

    @contextmanager
    def reported(self, path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if path not in self._failing:
                log.error("Cannot write %s: %s. Training goes on.", path, error)
                shortfalls.note(f"a write to {path.name}", error)
            self._failing.add(path)
        else:
            self._failing.discard(path)


class Logger:
    """Averages what it is told over about a second. It touches nothing before its first `write`."""

    def __init__(
        self, output: Path, simulator: str, start: Checkpoint, errors: WriteErrors
    ) -> None:
        self._output, self._simulator, self._errors = output, simulator, errors
        self._path, self._recipe = output / METRICS_NAME, start.recipe_text
        self._written = self._logged = (start.seconds, start.ticks)
        self._sums: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
        self._phases: dict[str, float] = defaultdict(float)
        self._due, self._log_due, self._score = 0.0, 1 / PLAIN_LINES, math.nan
        self._exits = ExitStack()
        self._tensorboard: Any = None
        self._bar: tqdm[Any] | None = None

    def add(self, count: float = 1.0, /, **totals: float) -> None:
        """Note `count` samples of each named quantity, by their total."""
        for name, total in totals.items():
            finite = math.isfinite(total)
            self._sums[name][0] += total if finite else 0.0
            self._sums[name][1] += count * finite

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._phases[f"{name}_seconds"] += time.monotonic() - start

    def write(self, seconds: float, ticks: int, progress: float, now: bool = False) -> None:
        if not now and seconds < self._due:
            return
        if self._bar is None:
            self._bar = self._open()
        self._due = seconds + LINE_SECONDS
        values = {
            name: total / count if count and math.isfinite(total) else None
            for name, (total, count) in self._sums.items()
        } | {phase: round(spent, 4) for phase, spent in self._phases.items()}
        self._sums.clear()
        self._phases.clear()
        line = {"seconds": round(seconds, 3), "ticks": ticks, "simulator": self._simulator}
        with self._errors.reported(self._path), self._path.open("a") as file:
            file.write(json.dumps(line | values | line) + "\n")
        for name, value in values.items():
            if self._tensorboard and value is not None:
                with suppress(Exception):  # its thread passes on a full disk in several forms
                    self._tensorboard.add_scalar(name, value, ticks, new_style=True)

        self._score = values.get("score") or self._score
        self._bar.n = progress
        self._bar.set_postfix_str(f"{seconds:.0f} s, {self._status(self._written, seconds, ticks)}")
        self._written = (seconds, ticks)
        if self._bar.disable and progress >= self._log_due:
            log.info("%5.0f s  %s", seconds, self._status(self._logged, seconds, ticks))
            self._logged, self._log_due = (seconds, ticks), progress + 1 / PLAIN_LINES

    def close(self) -> None:
        with suppress(Exception):
            self._exits.close()

    def _open(self) -> "tqdm[Any]":
        if self._path.exists():  # training after the checkpoint is void, and so are its lines
            kept = [line for line in read_metrics(self._path) if line["ticks"] <= self._written[1]]
            with self._errors.reported(self._path), staged(self._path) as draft:
                draft.write_text("".join(json.dumps(line) + "\n" for line in kept))
        if not Settings(output=self._output).on_platform:
            try:
                from torch.utils.tensorboard import SummaryWriter

                folder, ticks = str(self._output / TENSORBOARD_NAME), self._written[1]
                writer = SummaryWriter(folder, purge_step=ticks + 1, flush_secs=2)
                self._tensorboard = self._exits.enter_context(writer)
                writer.add_text("settings", textwrap.indent(self._recipe, "    "), ticks)
            except Exception as error:
                log.warning("Writing no TensorBoard curves: %r", error)
        tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a worker's exit would leak
        self._exits.enter_context(logging_redirect_tqdm())
        return self._exits.enter_context(
            tqdm(total=1.0, disable=None, bar_format="{l_bar}{bar}|{postfix}")
        )

    def _status(self, since: tuple[float, int], seconds: float, ticks: int) -> str:
        rate = (ticks - since[1]) / max(seconds - since[0], 1e-3)
        score = (
            "no trial finished yet" if math.isnan(self._score) else f"{self._score:.0f} m sampled"
        )
        return f"{score}, {rate / 1e3:,.0f}k ticks/s"
