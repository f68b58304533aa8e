"""From the command line to running workers, and from their work to the exit status."""

import logging
import math
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from agent import Agent
from rms import RunningMeanStd
from rover import policy_format, rules, weights
from rover.policy_format import Arrays
from rover.run import folder, measure, recipe
from rover.run.budget import should_fuse
from rover.run.checkpoint import (
    UNCHANGED,
    Checkpoint,
    Kept,
    checkpoint_path,
    saved_settings,
    with_average,
)
from rover.run.checks import probes
from rover.run.job import Job, Rest, Status
from rover.run.logger import WriteErrors
from rover.run.run import Run
from rover.run.supervisor import GRACE_SECONDS, plans, supervise
from rover.system.errors import RoverError, clear_errors
from rover.system.files import claimed
from rover.system.machine import outlive_the_log_reader, reuse_freed_memory, usable_cores
from rover.system.processes import STOP_SIGNALS, USER_SIGNALS, handle
from rover.system.shortfalls import shortfalls
from rover.training import distributed
from rover.training.envs import Simulators
from rover.training.reward import BATTERY
from rover.training.settings import Settings
from rover.trials.simulator import Spec
from rover.weights import Policy

log = logging.getLogger(__name__)
Train = Callable[[Settings, Run], None]
FirstNetwork = Callable[[Spec, Settings], tuple[Agent, RunningMeanStd]]
TICKS_TO_LEARN = 30_000_000  # the default recipe beats its first weights well before these


def launch(train: Train, first: FirstNetwork, started: float) -> None:
    """Run `train` on every worker. `started` is when the process began, on the monotonic clock."""
    outlive_the_log_reader()
    reuse_freed_memory()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    status = Status.new()
    status.deadline = math.inf
    handle(STOP_SIGNALS, status.ask_to_stop)
    with clear_errors():
        job = _train(train, first, status, started)
        if distributed.rank() == 0:
            distributed.leave()
            explain_export(job)
            with _summed_up(status):
                require_success(job)
            log.info("Policy: %s. %s", job.policy_path, summary(status))
            if job.settings.evaluate and not status.stop:
                script = Path(train.__code__.co_filename).with_name("evaluate.py")
                words = (script, job.policy_path.absolute(), "--simulator", job.simulators.name)
                os.execv(sys.executable, [sys.executable, *map(str, words)])
        distributed.leave()


def explain_export(job: Job) -> None:
    """Say so if the export lacks the end of this run's training, or all of it."""
    status = job.status
    if status.ticks > job.start.ticks and (status.refusal or not status.replaced):
        what = "The export is an earlier policy" if status.replaced else UNCHANGED
        why = status.refusal.decode(errors="replace") or "it was never compared"
        where = f", {job.latest_path}," * job.latest_path.exists()
        log.warning("%s. The latest policy%s did not replace it: %s.", what, where, why)


def summary(status: Status) -> str:
    """What the last line says of any run that got as far as its workers."""
    restarts = status.restarts + distributed.restarts_by_torchrun()
    return f"Restarts: {restarts}. Did without: {shortfalls}."


@contextmanager
def _summed_up(status: Status) -> Iterator[None]:
    try:
        yield
    except RoverError as error:
        raise RoverError(f"{' '.join(str(error).splitlines())}. {summary(status)}") from error


def _train(train: Train, first: FirstNetwork, status: Status, started: float) -> Job:
    if under_torchrun := "TORCHELASTIC_RUN_ID" in os.environ:
        distributed.join_under_torchrun()
    settings, resumed = distributed.from_leader(read_settings)
    if settings.on_platform:  # where they mean something else
        handle(USER_SIGNALS, signal.SIG_IGN)
    # Leaving Python takes a share of the time that loading it took, on a machine of any speed.
    exit_seconds = GRACE_SECONDS + min(0.2 + 0.4 * (time.monotonic() - started), 5.0)

    def start_the_clock(now: float) -> None:
        status.deadline = min(status.deadline, now + settings.seconds - exit_seconds)

    if not settings.rehearse:
        start_the_clock(started)

    def cancelled() -> bool:
        return status.stop or time.monotonic() > status.deadline

    with ExitStack() as exits:
        if distributed.rank() == 0:
            measure.playable(settings.mix)
            exits.enter_context(claimed(settings.output))
        simulators, shows_energy = probes.find_simulator(settings, cancelled)
        log.info("Simulator: %s", simulators.name)
        job = new_job(settings, first, simulators, status, started, resumed)
        if settings.energy_price and not shows_energy:
            log.warning("This simulator's reward does not show the energy spent, so it is free.")
            shortfalls.note("the price of energy", "the reward does not show it", fault=False)
            job = replace(job, settings=replace(settings, energy_price=0.0))
        best, status.kept = distributed.from_leader(lambda: (open_output(job), status.kept))
        simulators = distributed.from_leader(
            partial(probes.add_embedded, simulators, settings, cancelled)
        )
        job = replace(job, best=Policy.of(best), simulators=simulators)
        go: Callable[[Job], None] = partial(work, train)
        if under_torchrun:  # which has started the workers, and is what watches them
            job = _share_of_this_rank(job, cancelled)
        else:
            cores = settings.workers or usable_cores()
            device, simulators = probes.choose_device(settings, simulators, cores, cancelled)
            choices = plans(device, cores, simulators, should_fuse(settings))
            go = partial(supervise, partial(work_once, train), choices=choices)
            job = replace(job, device=device, simulators=simulators)
        job = with_batch_placed(job)
        if settings.rehearse:
            start_the_clock(now := time.monotonic())
            job = replace(job, origin=now - job.start.seconds)
        with _summed_up(status):
            go(job)
    return job


def with_batch_placed(job: Job) -> Job:
    """Record which plan the batch sizes are for, so that no other is given them."""
    settings, place = job.settings, job.settings.batch_for or job.on_gpu
    if (settings.slots or settings.minibatches) and place != job.on_gpu:
        log.info("Leaving out the batch sizes, which were chosen with %s on the GPU.", place)
    start = replace(job.start, settings=job.start.settings | {"batch_for": place})
    job = replace(job, settings=replace(settings, batch_for=place), start=start)
    if job.status.owns_folder:
        folder.write_recipe(job, WriteErrors())
    return job


def work_once(train: Train, job: Job) -> Rest | None:
    run, settings = Run(job), job.settings
    if not job.simulators.have_drain or BATTERY in job.simulators.hidden_sensors:
        settings = replace(settings, battery_reserve=0.0)  # its sensor cannot be trusted
    if settings.batch_for not in (None, job.on_gpu):
        settings = replace(settings, slots=None, minibatches=None)
    train(settings, run)
    return run.close()


def work(train: Train, job: Job) -> None:
    """The whole job in this process, with no supervisor."""
    while rest := work_once(train, job):
        simulators = job.simulators.contest_alone
        job = replace(job, start=rest.start, best=rest.best, simulators=simulators, fused=False)


def read_settings(arguments: Sequence[str] | None = None) -> tuple[Settings, Checkpoint | None]:
    """The settings, and the checkpoint to go on from if there is one."""
    layers = recipe.requested(arguments)
    settings = recipe.resolve(*layers)
    path = checkpoint_path(settings.output)
    if distributed.restarts_by_torchrun() and path.exists():
        saved = Checkpoint.load(path)
        own = settings.resume or saved.has_settings(saved_settings(settings))
        if own and not saved.finished:  # otherwise the failure came before this run's first one
            layers.append({"resume": True, **saved.budget_left})
    if not recipe.resolve(*layers).resume:
        return settings, None
    saved = Checkpoint.load(path)
    if saved.finished and not any(name in layer for layer in layers for name in recipe.BUDGET):
        raise RoverError(
            f"the run in {settings.output} has finished: give --seconds or --ticks to extend it"
        )
    return recipe.resumed(saved.settings, saved.budget_left, *layers), saved


def new_job(
    settings: Settings,
    first: FirstNetwork,
    simulators: Simulators,
    status: Status,
    started: float,
    resumed: Checkpoint | None = None,
) -> Job:
    """Check the settings against the simulator, and find the state to start from."""
    spec = simulators.spec
    settings.require_whole_segments(spec.trial_ticks)
    if resumed:
        shapes = rules.tensor_shapes(spec.obs_dim, spec.action_dim)
        complaint = f"the checkpoint does not fit the {simulators.name} simulator"
        weights.require_shapes(resumed.state, shapes, complaint)
        start = resumed
    elif settings.init:
        read = partial(policy_format.read, settings.init, spec.obs_dim, spec.action_dim)
        state = distributed.from_leader(read)
        start = Checkpoint(with_average(state), {}, kept=Kept.PROVEN)
    else:
        start = Checkpoint({}, {})
    start = start.extended(settings)
    best = Policy.of(start.averaged) if start.proven else Policy(*first(spec, settings)).snapshot()
    return Job(settings, simulators, start, best, status, started - start.seconds)


def open_output(job: Job) -> Arrays:
    """Leave a valid file in the output folder, without losing one. Returns the policy to beat."""
    status, start, errors, found = job.status, job.start, WriteErrors(), None
    with suppress(RoverError, OSError):
        found = weights.load(job.policy_path, job.simulators.spec)
    if found and job.settings.resume:
        status.kept = start.kept
        return (found if start.proven else job.best).arrays()
    if start.proven or not found:
        # What is there may be another edition's policy, so it is kept even if it is not valid here.
        if start.proven or job.policy_path.exists():
            folder.take_over(job, errors)
        status.kept = max(start.kept, Kept.UNPROVEN if start.ticks else Kept.UNTRAINED)
        status.unsaved = True
        with errors.reported(job.policy_path):
            weights.export(job.policy_path, Policy.of(start.averaged) if start.state else job.best)
            status.unsaved = False
    return job.best.arrays()


def require_success(job: Job) -> None:
    """The platform asks only for a trained file. At home, a run must also have learned."""
    status, path = job.status, job.policy_path
    holds = {
        Kept.EARLIER: "still holds an earlier run's policy",
        Kept.UNTRAINED: "is untrained",
        Kept.UNPROVEN: "is no better than an untrained one",
        Kept.PROVEN: "is the one from before",
    }[Kept(status.kept)]
    if job.settings.rehearse and status.ticks < (wanted := job.start.tick_budget or 1):
        raise RoverError(f"the rehearsal failed: it trained {status.ticks:,} of {wanted:,} ticks")
    if job.settings.rehearse and (shortfalls.has_fault or status.stop):
        cause = "it was stopped" if status.stop else "a part was lost"
        raise RoverError(f"the rehearsal failed: {cause}")
    if job.settings.on_platform and status.kept >= Kept.UNPROVEN and path.exists():
        return
    if status.unsaved:
        raise RoverError(f"the best policy could not be written to {path}")
    if status.ticks <= job.start.ticks:
        raise RoverError(f"this run learned nothing: it never got to train, and {path} {holds}")
    if status.kept == Kept.UNPROVEN and status.ticks < TICKS_TO_LEARN:
        log.warning("So short a run has not shown that it beats an untrained policy.")
    elif status.kept != Kept.PROVEN:
        raise RoverError(f"this run learned nothing in {status.ticks:,} ticks: {path} {holds}")


def _share_of_this_rank(job: Job, cancelled: probes.Cancelled) -> Job:
    """Under torchrun. Replicas stay identical only on one kind of device and with equal batches."""
    device, gpus = job.settings.device, probes.count_gpus(job.settings, cancelled)
    cores = job.settings.workers or usable_cores() // int(os.environ["LOCAL_WORLD_SIZE"])
    (everyone,) = distributed.gather(torch.tensor([gpus * (device != "cpu"), max(1, cores)]))
    all_have_gpus, cores = everyone.amin(0).tolist()
    if not all_have_gpus:
        if (job.settings.workers or 1) > 1:
            raise RoverError("--workers would not be used: give torchrun --nproc-per-node instead")
        return job
    own = device if ":" in device else f"cuda:{int(os.environ['LOCAL_RANK']) % gpus}"
    sound = probes.simulates_on(own, job.simulators, cores, cancelled)
    on_gpu = bool(distributed.gather(torch.tensor(float(sound)))[0].all())
    job = replace(job, device=own, cores=cores, simulators=replace(job.simulators, on_gpu=on_gpu))
    fused = on_gpu and should_fuse(job.settings) and not distributed.restarts_by_torchrun()
    return replace(job, fused=fused)
