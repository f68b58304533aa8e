"""The parent process: starts workers, owns the deadline, and restarts training when it fails."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rover import weights
from rover.errors import RoverError
from rover.processes import POLL_SECONDS, Child, ChildFailure, heartbeat, start
from rover.restarting import SimulatorFailure
from rover.shortfalls import shortfalls
from rover.training import distributed
from rover.training.envs import Simulators
from rover.training.run.checkpoint import Checkpoint, Kept
from rover.training.run.job import CONTEST, GPU, GPU_SIMULATOR, INVENTED, STOP_SECONDS, Job

log = logging.getLogger(__name__)
Work = Callable[[Job], None]

START_SECONDS = 90.0  # to compile kernels or wake a GPU, and meet, on a slow machine
SILENCE_SECONDS = 10.0  # workers beat at every decision and minibatch
GRACE_SECONDS = 0.3  # from the deadline to the kill
HEALTHY_SECONDS = 30.0  # a plan that lasted this long is not to blame
FRUITLESS_SECONDS = 300.0  # at home, how long a failing simulator is tried


@dataclass(frozen=True)
class Plan:
    device: str
    cores: int
    simulators: Simulators

    @property
    def workers(self) -> int:
        """The CPU has a worker on each core. A GPU has one, whose simulators fill the cores."""
        return self.cores if self.device == "cpu" else 1

    @property
    def parts(self) -> list[str]:
        """Those that a lesser plan may lack."""
        has = {
            GPU: self.device != "cpu",
            GPU_SIMULATOR: self.simulators.on_gpu,
            CONTEST: self.simulators.open_contest,
            INVENTED: self.simulators.embedded,
            "all cores but one": self.cores > 1,
        }
        return [part for part, present in has.items() if present]

    def __str__(self) -> str:
        cores = f"{self.cores} core{'s' * (self.cores > 1)}"
        return f"{self.device} with {cores}; simulator: {self.simulators}"


def plans(device: str, cores: int, simulators: Simulators) -> list[Plan]:
    """Best first. Each optional part is dropped alone before any two are dropped together."""
    on_cores = replace(simulators, on_gpu=False)
    choices = [on_cores, on_cores.contest_alone] if simulators.mixed else [on_cores]
    machines = dict.fromkeys([(device, cores), ("cpu", cores), ("cpu", 1)])
    rest = [Plan(device, cores, choice) for device, cores in machines for choice in choices]
    return [Plan(device, cores, simulators)] * simulators.on_gpu + rest


def supervise(work: Work, job: Job, choices: list[Plan]) -> None:
    """Run `work` until it finishes. Past the deadline it is killed, and the last export stands.

    A plan that fails twice in quick succession gives way to the next, and the last to the first.
    """
    status, strikes, simulator_strikes = job.status, 0, 0
    fruitless, furthest, advanced_at = 0, job.start.ticks, time.monotonic()
    wanted, failure = choices[0].parts, RoverError()
    while True:
        if status.disagreed:
            choices = [plan for plan in choices if not plan.simulators.embedded] or choices
        plan, began = choices[strikes // 2 % len(choices)], time.monotonic()
        if simulator_strikes >= 3 and job.settings.on_platform and choices[0].simulators.mixed:
            log.warning("THE CONTEST'S SIMULATOR KEEPS FAILING, so training goes on without it.")
            plan = replace(
                plan,
                simulators=replace(
                    choices[0].simulators, open_contest=None, on_gpu=plan.simulators.on_gpu
                ),
            )
        for part in wanted:
            if part not in plan.parts:
                shortfalls.note(part, failure)
        log.info("Training on %s", plan)
        try:
            return _run_plan(work, job, plan)
        except RoverError as error:
            failure, now = error, time.monotonic()
        if status.stop or now >= status.deadline:
            shortfalls.note("its last export", failure)
            return log.warning("Ending with the last export, since %s.", failure)

        if status.ticks > furthest:
            fruitless, furthest, advanced_at = 0, status.ticks, now
        if now - began >= HEALTHY_SECONDS and advanced_at == now:
            strikes, simulator_strikes = strikes - strikes % 2, 0
        elif isinstance(failure, SimulatorFailure):
            simulator_strikes += 1
        else:
            strikes, fruitless = strikes + 1, fruitless + 1
        # At home, a mistake in the code should not cost the whole budget.
        hopeless = fruitless >= 2 * len(choices) or now - advanced_at > FRUITLESS_SECONDS
        if not job.settings.on_platform and (hopeless or type(failure) is RoverError):
            raise RoverError(f"training cannot go on: {failure}")
        trace = failure.trace if isinstance(failure, ChildFailure) and fruitless <= 1 else ""
        if job.settings.rehearse:
            log.warning("%sThe hour would restart here.", trace)
            raise RoverError(f"the rehearsal failed: training broke down, since {failure}")
        log.warning("%sRestarting from the last good state, since %s.", trace, failure)
        time.sleep(min(0.1 * (fruitless + simulator_strikes), 1.0))
        job = _last_good_state(job)
        status.restarts = job.restarts


def _last_good_state(job: Job) -> Job:
    job, status = replace(job, restarts=job.restarts + 1), job.status
    try:
        if status.kept == Kept.PROVEN:
            job = replace(job, best=weights.load(job.policy_path, job.simulators.spec))
        if status.owns_folder and job.checkpoint_path.exists():
            saved = Checkpoint.load(job.checkpoint_path)
            if saved.ticks > job.start.ticks:
                job = replace(job, start=saved)
    except (RoverError, OSError) as error:
        log.warning("Going back to the state before it: %s", error)
    return job


def _run_plan(work: Work, job: Job, plan: Plan) -> None:
    """Returns if the workers finish. Either way, none is left running."""
    cores = plan.cores // plan.workers
    job = replace(job, device=plan.device, cores=cores, simulators=plan.simulators)
    job.status.ticks = job.start.ticks

    def share(rank: int, store: int) -> None:
        distributed.join_on_this_machine(rank, plan.workers, f"/proc/self/fd/{store}")
        work(job)

    with ExitStack() as exits:
        try:
            store = os.memfd_create("rover-store")  # it needs no folder and no room on a disk
            exits.callback(os.close, store)
            workers = [
                exits.enter_context(closing(start(partial(share, rank, store))))
                for rank in range(plan.workers)
            ]
        except OSError as error:
            raise ChildFailure(f"a worker could not start ({error})") from error
        _watch(workers, job)


def _watch(workers: list[Child[Any]], job: Job) -> None:
    now, last_beat, silence = time.monotonic(), heartbeat.last, 0.0
    start_seconds = min(START_SECONDS, max(30.0, (job.status.deadline - now) / 3))
    while workers:
        workers[0].has_answer(POLL_SECONDS)
        for worker in [worker for worker in workers if worker.has_answer()]:
            try:
                worker.answer()
            except ChildFailure as failure:
                failure.args = (f"a worker failed: {failure}",)
                raise
            workers = [other for other in workers if other is not worker]
        before, now = now, time.monotonic()
        if now - before > 1.0:  # a pause, which must not take the time for the last export
            job.status.deadline = max(job.status.deadline, now + STOP_SECONDS)
        silence = silence + POLL_SECONDS if heartbeat.last == last_beat else 0.0
        last_beat, started = heartbeat.last, job.status.ticks > job.start.ticks
        if workers and now >= job.status.deadline + GRACE_SECONDS:
            raise ChildFailure("time ran out" + " before training could begin" * (not started))
        if silence > (SILENCE_SECONDS if started else start_seconds):
            raise ChildFailure("the workers fell silent")
