"""A worker's duties around the algorithm: the clock, metrics, checkpoints and exports."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from rover.training.checkpoint import Checkpoint, checkpoint_path
from rover.training.job import Job
from rover.training.journal import METRICS_NAME, Disk, Journal
from rover.training.selection import Selector
from rover.training.worker import Worker

log = logging.getLogger(__name__)
CHECKPOINT_SECONDS = 3.0  # the most training that a crash can cost
FIRST_EXPORT_SECONDS = 3.0
LONGEST_EXPORT_GAP = 120.0
FEWEST_TRIALS = 8  # per core; fewer would be no quicker


class Timekeeper:
    """Every worker follows the leader's clock, and the leader alone writes."""

    def __init__(self, job: Job, worker: Worker) -> None:
        self._job, self._team, self._learner, self._disk = job, worker.team, worker.learner, Disk()
        self._ticks, self._ticks_per_rollout = job.checkpoint.ticks, worker.ticks_per_rollout
        settings = job.settings
        self._budget = job.checkpoint.budget
        self._selector = Selector(job.exported, worker.score)
        # Per core. Together, selection takes about 4% of the budget.
        self._regular_trials = int(np.clip(settings.seconds / 3, FEWEST_TRIALS, 256))
        self._final_trials = int(np.clip(settings.seconds, FEWEST_TRIALS, 1024))
        self._export_gap = float(np.clip(settings.seconds / 5, 2, LONGEST_EXPORT_GAP))
        self._journal = None
        if worker.team.leads:
            path = settings.output / METRICS_NAME
            self._journal = Journal(
                path, str(settings.simulator), self._budget, self._seconds(), self._ticks
            )

    def rollouts(self) -> Iterator[float]:
        """Yield the share of the budget that is spent, once for each rollout there is time for.

        Between rollouts this exports and saves, and after the last it makes the final export.
        """
        job, began = self._job, time.monotonic()
        next_save = began + CHECKPOINT_SECONDS
        next_export = began + min(FIRST_EXPORT_SECONDS, (job.deadline - began) / 3)
        rollout_seconds = 0.0
        while True:
            now = time.monotonic()
            reserve = 2.5 * self._final_trials * self._selector.trial_seconds + 2 * rollout_seconds
            end = job.deadline - reserve
            progress = (now - job.origin) / max(end - job.origin, 1e-3)
            export_due = next_export <= now < end - 1.0
            votes = self._team.gather((progress, export_due, now >= next_save, job.pulse.stop))
            (progress, export_due, save_due, _), stopped = votes[0], bool(votes[:, -1].any())
            if stopped or progress >= 1:
                break
            if save_due:
                self._save(finished=False)
                next_save = now + CHECKPOINT_SECONDS
            if export_due:
                self._export(self._regular_trials)
                next_export = time.monotonic() + self._export_gap
                continue
            yield float(progress)
            rollout_seconds = time.monotonic() - now
            self._ticks = job.pulse.ticks = self._ticks + self._ticks_per_rollout
            if self._journal:
                self._journal.write(self._seconds(), self._ticks)
        self._finish(stopped)

    def note(self, count: float = 1.0, **totals: float) -> None:
        if self._journal:
            self._journal.add(count, **totals)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        if self._journal:
            self._journal.add_time(name, start)

    def _seconds(self) -> float:
        return time.monotonic() - self._job.origin

    def _finish(self, stopped: bool) -> None:
        self._save(finished=not stopped)
        # After a signal a kill may follow within seconds, so the last comparison is the short one.
        trials = min(self._regular_trials, 64) if stopped else self._final_trials
        if pair_seconds := 2 * self._selector.trial_seconds:
            affordable = (self._job.deadline - time.monotonic()) / pair_seconds
            trials = int(self._team.gather(np.clip(affordable, FEWEST_TRIALS, trials)).min())
        score = self._export(trials)
        if self._journal:
            self._journal.close()
            worlds = trials * self._job.cores * self._team.size
            log.info(
                "%s after %s ticks. The best policy scores %.1f m on the %d worlds that chose it.",
                "Stopped" if stopped else "Finished", f"{self._ticks:,}", score, worlds,
            )  # fmt: skip

    def _export(self, trials: int) -> float:
        """Export the current policy if it beats the exported one. Returns the better score."""
        job, selector = self._job, self._selector
        with self.phase("export"):
            candidate, to_beat = selector.challenge(self._learner.policy.snapshot(), trials)
            if self._team.leads and (candidate > to_beat or job.pulse.unsaved):
                job.pulse.unsaved = True
                with self._disk.writing(str(job.policy_path)):
                    job.export(selector.best)
                    job.pulse.unsaved = False
        best = max(candidate, to_beat)
        self.note(argmax_score=candidate, best_score=best)
        if self._journal:
            self._journal.write(self._seconds(), self._ticks, now=True)
        return best

    def _save(self, finished: bool) -> None:
        state = self._learner.state()
        if not all(np.isfinite(array).all() for array in state.values()):
            raise FloatingPointError("the learner's state is no longer finite")
        if self._team.leads:
            settings = self._job.checkpoint.settings
            path = checkpoint_path(self._job.settings.output)
            now = Checkpoint(state, settings, self._seconds(), self._budget, self._ticks, finished)
            with self.phase("checkpoint"), self._disk.writing(str(path)):
                now.save(path)
