"""From the command line to running workers. Whatever can be wrong is found here, at the start."""

import logging
import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

import torch
import tyro

from rover import contest, rules
from rover.errors import RoverError
from rover.machine import usable_cores
from rover.simulator import Courses, Simulator, choose_simulator
from rover.training import folder
from rover.training.checkpoint import Checkpoint, checkpoint_path
from rover.training.job import Job, Pulse
from rover.training.journal import Disk
from rover.training.learner import Learner, first_policy
from rover.training.mixing import may_mix
from rover.training.reward import shows_energy
from rover.training.settings import Settings
from rover.training.supervisor import Crew, Work, supervise
from rover.training.team import Team

log = logging.getLogger(__name__)


def launch(work: Work, started: float) -> None:
    """Run `work` on every worker. `started` is when the process began, on the monotonic clock."""
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    pulse = Pulse.shared()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(pulse, "stop", True))
    under_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
    team = Team.from_torchrun() if under_torchrun else Team()
    settings, resumed = team.from_leader(read_settings)
    # Leaving Python takes a share of the time that loading it took, on a machine of any speed.
    exit_seconds = min(0.2 + 0.4 * (time.monotonic() - started), 5.0)
    hard_deadline = started + settings.seconds - exit_seconds

    courses = Courses(choose_simulator(settings.simulator), settings.split)
    log.info("Simulator: %s", courses.simulator)
    settings = replace(settings, simulator=courses.simulator)
    job = new_job(settings, courses.open, pulse, started, hard_deadline - 0.3, resumed)
    with ExitStack() as exits:
        if team.leads:
            exits.enter_context(folder.claimed(settings.output))
            job = _open_output(job)
        if not team.gather(may_mix(job)).all():
            job = job.unmixed()
        if under_torchrun:
            _work_under_torchrun(work, job, team)
        else:
            crew = Crew(_choose_device(settings.device), settings.workers or usable_cores())
            supervise(work, job, crew, hard_deadline)
    if pulse.unsaved:
        raise RoverError(f"the best policy could not be written; {job.policy_path} is an older one")
    if team.leads:
        log.info("Policy: %s", job.policy_path)


def read_settings(arguments: Sequence[str] | None = None) -> tuple[Settings, Checkpoint | None]:
    settings, resumed = tyro.cli(Settings, args=arguments), None
    if settings.resume:
        resumed = Checkpoint.load(checkpoint_path(settings.output))
        remainder = resumed.apply_to(Settings())
        settings = tyro.cli(Settings, args=arguments, default=remainder)
        if resumed.finished and settings.seconds == remainder.seconds:
            raise RoverError(
                f"the run in {settings.output} has finished: give --seconds to extend it"
            )
    settings.validate()
    return settings, resumed


def new_job(
    settings: Settings,
    open_simulator: Callable[[int], Simulator],
    pulse: Pulse,
    started: float,
    deadline: float,
    resumed: Checkpoint | None = None,
) -> Job:
    """Check the settings against the simulator, and make or check the state to start from."""
    simulator = open_simulator(1)
    decisions = simulator.trial_ticks / rules.TICKS_PER_DECISION
    if decisions % settings.segment:
        raise RoverError(
            f"--segment ({settings.segment}) must divide a trial's {decisions:g} decisions"
        )
    policy = first_policy(simulator.obs_dim, simulator.macros, settings.seed)
    if simulator.name == "contest":
        contest.check_network(policy.agent)
    state = Learner(policy, settings, torch.device("cpu"), torch.float32).state()
    start = resumed or Checkpoint(state, {}, seconds=0.0, budget=0.0, ticks=0, finished=False)
    for name, array in state.items():
        if (found := getattr(start.state.get(name), "shape", "absent")) != array.shape:
            raise RoverError(
                f"the checkpoint does not fit the {simulator.name} simulator: "
                f"{name} is {found}, not {array.shape}"
            )
    saved = Checkpoint.saved_settings(settings)
    start = replace(start, settings=saved, budget=start.seconds + settings.seconds)
    exported = policy.assign(start.state).snapshot()
    if settings.energy_price and not shows_energy(simulator):
        log.warning("This simulator's reward does not show the energy spent, so it is not priced.")
        settings = replace(settings, energy_price=0.0)
    origin = started - start.seconds
    return Job(settings, open_simulator, simulator.macros, start, exported, pulse, origin, deadline)


def _open_output(job: Job) -> Job:
    """Leave a valid policy and a checkpoint in the output folder before any training."""
    if job.settings.resume and job.policy_path.exists():
        return job.with_exported_file()
    if not job.settings.resume:
        folder.set_aside(job.settings.output)
    job.export(job.exported)
    with Disk().writing("the checkpoint"):
        job.checkpoint.save(checkpoint_path(job.settings.output))
    return job


def _choose_device(requested: str) -> str:
    # Counting asks NVML and starts no CUDA context, which a fork would break.
    if requested != "cpu" and torch.cuda.device_count() == 0:
        log.info("No usable GPU was found, so training will use the CPU.")
        return "cpu"
    return "cuda" if requested == "auto" else requested


def _work_under_torchrun(work: Work, job: Job, team: Team) -> None:
    """torchrun has started the workers, and it is what watches them."""
    device, cores = _choose_device(job.settings.device), 1
    if not team.gather(device != "cpu").all():  # replicas stay identical only on one kind of device
        device = "cpu"
    elif device == "cuda":
        device = f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    if device != "cpu":
        share = job.settings.workers or usable_cores() // int(os.environ["LOCAL_WORLD_SIZE"])
        cores = max(1, int(team.gather(share).min()))
    settings, exported = (
        replace(job.settings, device=device),
        team.from_leader(lambda: job.exported),
    )
    work(replace(job, settings=settings, exported=exported, device=device, cores=cores), team)
    team.leave()
