"""How far a run has come, when it exports, and when it must end.

With a budget in ticks, nothing here but a limit in seconds depends on the clock.
"""

import math
import time

from rover import rules
from rover.run.job import Job
from rover.run.selection import FEWEST_WORLDS
from rover.system.processes import heartbeat
from rover.training import distributed
from rover.training.settings import Settings

NOMINAL_TICKS_PER_SECOND = 1e6  # a budget in ticks is planned as if it ran at this rate
GPU_SPEED_UP = 100
GPU_WORLDS = 4096  # fewer take a GPU no less time
FIRST_EXPORT_SECONDS = 5.0  # after the start
SHORTEST_EXPORT_GAP, LONGEST_EXPORT_GAP = 20.0, 120.0
COMPARING_SHARE = 0.04  # of a budget in seconds, for the last comparison and again for the others
SHORTEST_FUSED = 180.0  # s of budget that repay compiling


def should_fuse(settings: Settings) -> bool:
    """A rehearsal tries what the hour would."""
    on_gpu = (settings.ticks or math.inf) / (NOMINAL_TICKS_PER_SECOND * GPU_SPEED_UP)
    repays = settings.rehearse or min(settings.seconds, on_gpu) >= SHORTEST_FUSED
    return repays if settings.fuse is None else settings.fuse


class Budget:
    def __init__(self, job: Job) -> None:
        start, self._origin, self._status = job.start, job.origin, job.status
        self.ticks, self._tick_budget = start.ticks, start.tick_budget
        if start.tick_budget:
            rate = NOMINAL_TICKS_PER_SECOND * (GPU_SPEED_UP if job.simulators.on_gpu else 1)
            self.nominal_seconds = start.tick_budget / rate
            to_go = (start.tick_budget - start.ticks) / rate
        else:
            self.nominal_seconds = start.budget or 0.0
            to_go = self.nominal_seconds - start.seconds
        # For each worker.
        self._fewest_worlds = math.ceil(FEWEST_WORLDS / distributed.world_size())
        self._usual_worlds = max(
            self._fewest_worlds, job.cores * min(self.nominal_seconds / 4, 128)
        )
        self._last_worlds = max(self._fewest_worlds, job.cores * min(to_go, 1024))
        self._gap = min(max(self.nominal_seconds / 3, SHORTEST_EXPORT_GAP), LONGEST_EXPORT_GAP)
        self._exports = job.settings.exports
        gpu_compares = job.simulators.on_gpu and not job.simulators.open_contest
        self._is_paced = not (gpu_compares or start.tick_budget or self._exports)
        self._last_seconds = COMPARING_SHARE * to_go if self._is_paced else math.inf
        if gpu_compares:
            self._usual_worlds = self._last_worlds = GPU_WORLDS
        self._next_export: float | None = None
        # Measured as the run goes, to keep back the time for its last export.
        self._rollout_seconds, self._world_seconds, self._export_seconds = 0.0, 0.0, 0.1
        self._longest_reserve, self._compared = self.seconds_left / 2, False
        self._last_rollout: float | None = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._origin

    @property
    def seconds_left(self) -> float:
        return self._status.deadline - time.monotonic()

    def may_compare(self) -> bool:
        """Whether a comparison may go on, and still leave the time to write a file."""
        return self.seconds_left > self._export_seconds

    def progress(self) -> float:
        if self._tick_budget:
            return min(1.0, self.ticks / self._tick_budget)
        return self.seconds / (self.seconds + max(self._seconds_to_train(), 0.0))

    def is_spent(self) -> bool:
        return self.progress() >= 1 or self._seconds_to_train() <= 0

    def spend(self, ticks: int) -> None:
        self.ticks += ticks
        before, self._last_rollout = self._last_rollout, heartbeat.beat()
        if before is not None:
            self._rollout_seconds = self._last_rollout - before
        if not self._compared:  # until then, scoring is taken to cost 0.7 of what training does
            own_trials = ticks / distributed.world_size() / rules.TRIAL_TICKS
            self._world_seconds = 2 * 0.7 * self._rollout_seconds / own_trials

    def export_due(self, progress: float) -> bool:
        """Soon after a start, and then at even gaps, but not just before the end."""
        now = progress * self.nominal_seconds
        if self._next_export is None:
            self._next_export = now + FIRST_EXPORT_SECONDS
        if now < self._next_export:
            return False
        if self._exports:  # this one and the last count, and compiling has cost none of them
            left = self._exports - self._status.exports - 1
            self._gap = (self.nominal_seconds - now) / left if left > 0 else math.inf
        self._next_export = now + self._gap
        return now < self.nominal_seconds - self._gap / 2

    def worlds(self, last: bool) -> int:
        """How many of them each worker should compare two policies on."""
        affordable = (
            0.8 * (self.seconds_left - self._export_seconds) / (self._world_seconds or 1e-9)
        )
        wanted = 0 if self._status.stop else self._final_worlds() if last else self._usual_worlds
        return int(max(self._fewest_worlds, min(wanted, affordable)))

    def note_comparison(self, worlds: int, seconds: float) -> None:
        self._world_seconds, self._compared, self._last_rollout = seconds / worlds, True, None

    def note_wait(self, seconds: float) -> None:
        """Training stood still for so long, for a comparison and the checks that go with it."""
        if self._is_paced and self._next_export:
            self._next_export += max(seconds / COMPARING_SHARE - self._gap, 0.0)

    def note_export(self, seconds: float) -> None:
        self._export_seconds = min(0.1 + 2 * seconds, 2.0)

    def _final_worlds(self) -> float:
        affordable = self._last_seconds / (self._world_seconds or 1e-9)
        return max(self._fewest_worlds, min(self._last_worlds, affordable))

    def _seconds_to_train(self) -> float:
        comparison = 1.25 * self._final_worlds() * self._world_seconds
        reserve = self._rollout_seconds + comparison + self._export_seconds + 0.5
        return self.seconds_left - min(reserve, self._longest_reserve)
