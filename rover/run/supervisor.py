"""The parent process: starts workers, owns the deadline, and restarts training when it fails."""

import ctypes
import logging
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rover import weights
from rover.run.checkpoint import Checkpoint, Kept
from rover.run.job import (
    CONTEST,
    GPU,
    GPU_SIMULATOR,
    INVENTED,
    STOP_SECONDS,
    Job,
    NotLearning,
    Rest,
)
from rover.system.errors import RoverError
from rover.system.processes import POLL_SECONDS, Child, ChildFailure, heartbeat, start
from rover.system.shortfalls import shortfalls
from rover.training import distributed
from rover.training.envs import Simulators
from rover.trials.restarting import SimulatorFailure

log = logging.getLogger(__name__)
Work = Callable[[Job], Rest | None]
FUSED, GRAPHS = "fused kernels", "CUDA graphs"

START_SECONDS = 90.0  # to compile kernels or wake a GPU, and meet, on a slow machine
COMPILE_SECONDS = (150.0, 360.0)  # the same where torch compiles, in a short run and a long one
DRAIN_SECONDS = 1.0  # for the work that a GPU has been given
SILENCE_SECONDS = 10.0  # workers beat at every decision and minibatch
GRACE_SECONDS = 0.3  # from the deadline to the kill
HEALTHY_SECONDS = 30.0  # a plan that trained for this long is not to blame
FRUITLESS_SECONDS = 300.0  # at home, how long a failing simulator is tried


@dataclass(frozen=True)
class Plan:
    device: str
    cores: int
    simulators: Simulators
    graphs: bool = False
    fused: bool = False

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
            FUSED: self.fused,
            GRAPHS: self.graphs,
            CONTEST: self.simulators.open_contest,
            INVENTED: self.simulators.embedded,
            "all cores but one": self.cores > 1,
        }
        return [part for part, present in has.items() if present]

    def __str__(self) -> str:
        cores = f"{self.cores} core{'s' * (self.cores > 1)}"
        aids = "".join(f", {part}" for part in (FUSED, GRAPHS) if part in self.parts)
        return f"{self.device} with {cores}{aids}; simulator: {self.simulators}"


def plans(device: str, cores: int, simulators: Simulators, fuse: bool = False) -> list[Plan]:
    """Best first. Each optional part is dropped alone before any two are dropped together.

    Where the cores simulate they set the pace, so compiling the GPU's code would not pay.
    """
    on_cores = replace(simulators, on_gpu=False)
    choices = [on_cores, on_cores.contest_alone] if simulators.mixed else [on_cores]
    on_gpu = [
        Plan(device, cores, choice, graphs, fused)
        for choice in [simulators] * simulators.on_gpu + choices
        for graphs in (True, False)
        for fused in (True, False)
        if device != "cpu" and (not fused or (fuse and choice.on_gpu))
    ]
    on_cpu = [Plan("cpu", n, choice) for n in dict.fromkeys((cores, 1)) for choice in choices]
    return on_gpu + on_cpu


def supervise(work: Work, job: Job, choices: list[Plan]) -> None:
    """Run `work` until it finishes. Past the deadline it is killed, and the last export stands.

    A plan that fails twice in quick succession gives way to the next, and the last to the first.
    One failure is enough if the plan does not learn, or took long to get nowhere.
    """
    status, strikes, simulator_strikes = job.status, 0, 0
    fruitless, furthest, advanced_at = 0, job.start.ticks, time.monotonic()
    failure, previous, received = RoverError(), None, job.start
    while True:
        plan, began = choices[strikes // 2 % len(choices)], time.monotonic()
        if simulator_strikes >= 3 and job.settings.on_platform and choices[0].simulators.mixed:
            log.warning("THE CONTEST'S SIMULATOR KEEPS FAILING, so training goes on without it.")
            ours = replace(choices[0].simulators, open_contest=None, on_gpu=plan.simulators.on_gpu)
            plan = replace(plan, simulators=ours)
        lost, cause = [part for part in choices[0].parts if part not in plan.parts], failure
        if plan != previous:
            previous, received = plan, job.start
        log.info("Training on %s", plan)
        try:
            rest, status.steady_since = _run_plan(work, job, plan), began
            if not rest:
                return None
            job = replace(job, start=rest.start, best=rest.best)
            choices, strikes = [one for one in choices if not one.simulators.embedded], 0
            continue
        except RoverError as error:
            failure, now = error, time.monotonic()
        finally:
            for part in lost if status.steady_since else ():  # not of a plan that never trained
                shortfalls.note(part, cause)
        if status.stop or now >= status.deadline:
            shortfalls.note("its last export", failure)
            return log.warning("Ending with the last export, since %s.", failure)

        if status.ticks > furthest:
            fruitless, furthest, advanced_at = 0, status.ticks, now
        not_learning, steady = isinstance(failure, NotLearning), status.steady_since
        if steady and now - steady >= HEALTHY_SECONDS and advanced_at == now and not not_learning:
            strikes, simulator_strikes = strikes - strikes % 2, 0
        elif isinstance(failure, SimulatorFailure):
            simulator_strikes += 1
        elif not_learning or (not steady and now - began > START_SECONDS):
            strikes, advanced_at = strikes - strikes % 2 + 2, now
            fruitless += 2
        else:
            strikes, fruitless = strikes + 1, fruitless + 1
        # At home, a mistake in the code or the settings should not cost the whole budget.
        hopeless = fruitless >= 2 * len(choices) or now - advanced_at > FRUITLESS_SECONDS
        mistake = type(failure) is RoverError and not plan.simulators.on_gpu
        if not job.settings.on_platform and (hopeless or mistake):
            raise RoverError(f"training cannot go on: {failure}")
        trace = failure.trace if isinstance(failure, ChildFailure) and fruitless <= 2 else ""
        if job.settings.rehearse:
            log.warning("%sThe hour would restart here.", trace)
            raise RoverError(f"the rehearsal failed: training broke down, since {failure}")
        log.warning("%sRestarting from the last good state, since %s.", trace, failure)
        time.sleep(min(0.1 * (fruitless + simulator_strikes), 1.0))
        job = _last_good_state(job)
        status.restarts = job.restarts
        if not_learning:  # its weights are worth nothing, and its steps have lowered the rates
            job = replace(job, start=replace(job.start, state=received.state))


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


def _run_plan(work: Work, job: Job, plan: Plan) -> Rest | None:
    """Returns if the workers finish. Either way, none is left running."""
    cores = plan.cores // plan.workers
    job = replace(job, device=plan.device, cores=cores, simulators=plan.simulators)
    must_prove = plan.device != "cpu" and plan.simulators.embedded
    job = replace(job, fused=plan.fused, graphs=plan.graphs, must_prove=must_prove)
    job.status.ticks, job.status.steady_since = job.start.ticks, 0.0

    def share(rank: int, store: int) -> Rest | None:
        distributed.join_on_this_machine(rank, plan.workers, f"/proc/self/fd/{store}")
        return work(job)

    with ExitStack() as exits:
        try:
            # It needs no folder and no room on a disk. Some builds of Python lack `os`'s own.
            store = ctypes.CDLL(None).memfd_create(b"rover-store", 0)
            os.fstat(store)  # raises if that failed
            exits.callback(os.close, store)
            workers = [
                exits.enter_context(closing(start(partial(share, rank, store))))
                for rank in range(plan.workers)
            ]
        except OSError as error:
            raise ChildFailure(f"a worker could not start ({error})") from error
        try:
            return _watch(workers, job)
        except RoverError:
            # Under MPS, a client that is killed with work in flight can keep the next one out.
            if plan.device != "cpu":
                workers[0].pause()
                time.sleep(min(DRAIN_SECONDS, max(job.status.deadline - time.monotonic(), 0.0)))
            raise


def _watch(workers: list[Child[Any]], job: Job) -> Rest | None:
    now, last_beat, silence = time.monotonic(), heartbeat.last, 0.0
    third, rest = (job.status.deadline - now) / 3, None
    least, most = COMPILE_SECONDS if job.fused else (30.0, START_SECONDS)
    start_seconds = min(most, max(least, third))
    while workers:
        workers[0].has_answer(POLL_SECONDS)
        for worker in [worker for worker in workers if worker.has_answer()]:
            try:
                rest = worker.answer()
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
        if silence > (SILENCE_SECONDS if job.status.steady_since else start_seconds):
            raise ChildFailure("the workers fell silent")
    return rest
