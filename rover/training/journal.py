"""What a run tells its user: `metrics.jsonl`, and a progress bar or plain log lines."""

import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from rover.errors import RoverError
from rover.files import staged

log = logging.getLogger(__name__)
METRICS_NAME = "metrics.jsonl"
LINE_SECONDS = 1.0
PLAIN_LINES = 20  # in a log, over the whole budget


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """The lines of a metrics file, less any that a kill or a full disk cut short."""
    lines = []
    for text in path.read_text("utf-8-sig", errors="replace").splitlines():
        try:
            line = json.loads(text)
        except json.JSONDecodeError:
            continue
        if not isinstance(line, dict) or not {"seconds", "ticks"} <= line.keys():
            raise RoverError(f"{path} is not a metrics file: a line lacks seconds or ticks")
        lines.append(line)
    return lines


class Disk:
    """Lets training outlive a failed write, such as on a full disk."""

    def __init__(self) -> None:
        self.failing: set[str] = set()

    @contextmanager
    def writing(self, what: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if what not in self.failing:
                log.error("Cannot write %s: %s. The previous file stays in place.", what, error)
            self.failing.add(what)
        else:
            self.failing.discard(what)


class Journal:
    """Averages what it is told over about a second, and writes that as one line."""

    def __init__(
        self, path: Path, simulator: str, budget: float, seconds: float, ticks: int
    ) -> None:
        self._path, self._simulator, self._budget, self._disk = path, simulator, budget, Disk()
        self._written = self._logged = (seconds, ticks)
        self._sums: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
        self._phases: dict[str, float] = defaultdict(float)
        self._due, self._score = 0.0, math.nan
        self._exits = ExitStack()
        self._bar = self._exits.enter_context(
            tqdm(
                total=budget,
                disable=None,
                bar_format="{l_bar}{bar}| {n:.0f}/{total:.0f} s{postfix}",
            )
        )
        self._exits.enter_context(logging_redirect_tqdm())
        if path.exists():  # training after the checkpoint is void, and so are its lines
            kept = [line for line in read_metrics(path) if line["ticks"] <= ticks]
            with self._disk.writing(METRICS_NAME), staged(path) as draft:
                draft.write_text("".join(json.dumps(line) + "\n" for line in kept))

    def add(self, count: float = 1.0, **totals: float) -> None:
        """Note `count` samples of each named quantity, by their total."""
        for name, total in totals.items():
            self._sums[name][0] += total
            self._sums[name][1] += count

    def add_time(self, phase: str, since: float) -> None:
        self._phases[f"{phase}_seconds"] += time.monotonic() - since

    def write(self, seconds: float, ticks: int, now: bool = False) -> None:
        if not now and seconds < self._due:
            return
        self._due = seconds + LINE_SECONDS
        means = {
            name: total / count if count and math.isfinite(total) else None
            for name, (total, count) in self._sums.items()
        }
        line = {"seconds": round(seconds, 3), "ticks": ticks, "simulator": self._simulator}
        line |= means | {phase: round(spent, 4) for phase, spent in self._phases.items()}
        with self._disk.writing(METRICS_NAME), self._path.open("a") as file:
            file.write(json.dumps(line) + "\n")
        self._sums.clear()
        self._phases.clear()
        self._score = means.get("score") or self._score
        self._bar.n = min(seconds, self._budget)
        self._bar.set_postfix_str(self._status(self._written, seconds, ticks))
        self._written = (seconds, ticks)
        if self._bar.disable and seconds >= self._logged[0] + self._budget / PLAIN_LINES:
            log.info("%5.0f s  %s", seconds, self._status(self._logged, seconds, ticks))
            self._logged = (seconds, ticks)

    def _status(self, since: tuple[float, int], seconds: float, ticks: int) -> str:
        rate = (ticks - since[1]) / max(seconds - since[0], 1e-3)
        score = (
            "no trial finished yet" if math.isnan(self._score) else f"{self._score:.0f} m sampled"
        )
        return f"{score}, {rate / 1e3:,.0f}k ticks/s"

    def close(self) -> None:
        self._exits.close()
