"""How far a run has come, when it exports, and when it must end.

With a budget in ticks, nothing here but a limit in seconds depends on the clock.
"""

import math
import time

from rover import rules
from rover.processes import heartbeat
from rover.training import distributed
from rover.training.run.checkpoint import Checkpoint
from rover.training.run.selection import FEWEST_WORLDS

NOMINAL_TICKS_PER_SECOND = 1e6  # a budget in ticks is planned as if it ran at this rate
FIRST_EXPORT_SECONDS = 5.0  # after the start, and also the least before the end
SHORTEST_EXPORT_GAP, LONGEST_EXPORT_GAP = 10.0, 120.0


class Budget:
    def __init__(self, start: Checkpoint, origin: float, deadline: float, cores: int) -> None:
        self.ticks, self._tick_budget = start.ticks, start.tick_budget
        self._origin, self._deadline, self._cores = origin, deadline, cores
        if start.tick_budget:
            self.nominal_seconds = start.tick_budget / NOMINAL_TICKS_PER_SECOND
            self._seconds_to_go = (start.tick_budget - start.ticks) / NOMINAL_TICKS_PER_SECOND
        else:
            self.nominal_seconds = start.budget or 0.0
            self._seconds_to_go = self.nominal_seconds - start.seconds
        self._longest_reserve = (deadline - time.monotonic()) / 2
        self._next_export: float | None = None
        self._last_rollout: float | None = None
        # Measured as the run goes, to keep back the time for its last export.
        self._rollout_seconds = self._world_seconds = self._export_seconds = 0.0
        self._compared = False

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._origin

    def progress(self) -> float:
        if self._tick_budget:
            return min(1.0, self.ticks / self._tick_budget)
        return min(1.0, self.seconds / max(self._end() - self._origin, 1e-3))

    def is_spent(self) -> bool:
        return self.progress() >= 1 or time.monotonic() >= self._end()

    def spend(self, ticks: int) -> None:
        self.ticks += ticks
        before, self._last_rollout = self._last_rollout, heartbeat.beat()
        if before is not None:
            self._rollout_seconds = self._last_rollout - before
            if (
                not self._compared
            ):  # until one is timed, scoring is taken to cost what training does
                own_trials = ticks / distributed.world_size() / rules.TRIAL_TICKS
                self._world_seconds = 2 * self._rollout_seconds / own_trials

    def export_due(self, progress: float) -> bool:
        """Soon after a start, and then about four times a run."""
        now = progress * self.nominal_seconds
        if self._next_export is None:
            self._next_export = now + FIRST_EXPORT_SECONDS
        if not self._next_export <= now < self.nominal_seconds - FIRST_EXPORT_SECONDS:
            return False
        gap = min(max(self.nominal_seconds / 4, SHORTEST_EXPORT_GAP), LONGEST_EXPORT_GAP)
        self._next_export = now + gap
        return True

    def worlds(self, last: bool, stopped: bool) -> int:
        """How many of them each worker should compare two policies on."""
        fewest = math.ceil(FEWEST_WORLDS / distributed.world_size())
        if stopped:  # a kill may follow within seconds
            return fewest
        per_core = (
            min(2 * self._seconds_to_go, 1024) if last else min(self.nominal_seconds / 4, 128)
        )
        time_left = self._deadline - time.monotonic() - self._export_seconds
        affordable = time_left / self._world_seconds if self._world_seconds else math.inf
        return max(fewest, int(min(per_core * self._cores, affordable)))

    def note_comparison(self, worlds: int, seconds: float) -> None:
        self._world_seconds, self._compared, self._last_rollout = seconds / worlds, True, None

    def note_export(self, seconds: float) -> None:
        self._export_seconds = min(2 * seconds, 2.0)

    def _end(self) -> float:
        """When the last rollout must begin."""
        fewest = FEWEST_WORLDS / distributed.world_size()
        worlds = max(fewest, min(2 * self._seconds_to_go, 1024) * self._cores)
        reserve = 1.1 * worlds * self._world_seconds + self._rollout_seconds + self._export_seconds
        return self._deadline - min(reserve + 0.5, self._longest_reserve)
