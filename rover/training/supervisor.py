"""The parent process: starts workers, owns the deadline, and restarts training when it fails."""

import logging
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from rover.errors import RoverError
from rover.processes import fork
from rover.training.checkpoint import Checkpoint, checkpoint_path
from rover.training.job import Job
from rover.training.team import Team

log = logging.getLogger(__name__)
Work = Callable[[Job, Team], None]

START_SECONDS = 90.0  # to compile kernels or wake a GPU, and meet, on a slow machine
SILENCE_SECONDS = 10.0  # workers beat at every decision and minibatch
STOP_SECONDS = 8.0  # after a signal; `docker stop` allows 10
HEALTHY_SECONDS = 30.0  # a crew that lasted this long gets another go
MAX_FALSE_STARTS = 3


@dataclass(frozen=True)
class Crew:
    device: str
    cores: int

    @property
    def workers(self) -> int:
        """The CPU has a worker on each core. A GPU has one, whose helpers fill the cores."""
        return self.cores if self.device == "cpu" else 1

    def fallback(self, trained: bool) -> "Crew":
        if self.device != "cpu":
            return Crew("cpu", self.cores)
        return Crew("cpu", max(1, self.cores - 1) if trained else 1)

    def __str__(self) -> str:
        return f"{self.device} with {self.cores} core{'s' * (self.cores > 1)}"


def supervise(work: Work, job: Job, crew: Crew, hard_deadline: float) -> None:
    """Run `work` until it finishes. At `hard_deadline` it is killed, and the last export stands."""
    false_starts, failed_at = 0, -HEALTHY_SECONDS
    while True:
        log.info("Training on %s", crew)
        job.pulse.ticks = job.checkpoint.ticks
        failure = _run_crew(work, job, crew, hard_deadline)
        if failure is None:
            return
        if job.pulse.stop or time.monotonic() >= job.deadline:
            log.warning("Ending with the last export, since %s.", failure)
            return
        trained = job.pulse.ticks > job.checkpoint.ticks
        false_starts = 0 if trained or crew != Crew("cpu", 1) else false_starts + 1
        if false_starts == MAX_FALSE_STARTS:
            raise RoverError(f"training cannot start: {failure}. {job.policy_path} is still valid.")
        if not trained or time.monotonic() - failed_at < HEALTHY_SECONDS:
            guests = job.settings.simulator == "contest" and job.settings.invented
            if guests and crew.device == "cpu":
                log.warning("Training on the contest's simulator alone from here on.")
                job = job.unmixed()
            else:
                crew = crew.fallback(trained)
        failed_at = time.monotonic()
        log.warning("Restarting from the last good state, since %s.", failure)
        job = _last_good_state(job)


def _last_good_state(job: Job) -> Job:
    try:
        job = job.with_exported_file()
        return replace(job, checkpoint=Checkpoint.load(checkpoint_path(job.settings.output)))
    except (RoverError, OSError) as error:
        log.warning("Going back to the state before it: %s", error)
        return job


def _run_crew(work: Work, job: Job, crew: Crew, hard_deadline: float) -> str | None:
    """None if the workers finish, else what went wrong. Either way, none is left running."""
    job = replace(job, device=crew.device, cores=crew.cores // crew.workers)
    job.pulse.last_beat = 0.0
    workers: list[BaseProcess] = []
    with tempfile.TemporaryDirectory(prefix="rover-") as folder:
        try:
            for rank in range(crew.workers):
                share = partial(_work, work, job, rank, crew.workers, Path(folder) / "meeting")
                workers.append(fork(share, f"worker {rank}"))
            return _watch(workers, job, hard_deadline)
        except OSError as error:
            return f"a worker could not start ({error})"
        finally:
            for process in workers:
                process.kill()
            for process in workers:
                process.join(1.0)


def _watch(workers: list[BaseProcess], job: Job, hard_deadline: float) -> str | None:
    began = time.monotonic()
    start_seconds = min(START_SECONDS, max(30.0, (hard_deadline - began) / 3))
    while True:
        running = [worker for worker in workers if worker.exitcode is None]
        for worker in workers:
            if worker.exitcode:
                return f"{worker.name} ended with status {worker.exitcode}"
        if not running:
            return None
        now, beat = time.monotonic(), job.pulse.last_beat
        if job.pulse.stop:
            hard_deadline = min(hard_deadline, now + STOP_SECONDS)
        if now >= hard_deadline:
            return "time ran out" if beat else "time ran out before training could begin"
        if now > (beat + SILENCE_SECONDS if beat else began + start_seconds):
            return "the workers fell silent"
        wait([worker.sentinel for worker in running], 0.05)


def _work(work: Work, job: Job, rank: int, size: int, meeting_place: Path) -> None:
    try:
        team = Team.on_this_machine(rank, size, meeting_place)
        work(job, team)
        team.leave()
    except RoverError as error:
        log.warning("Worker %d cannot train: %s", rank, error)
        raise SystemExit(1) from error
