"""Builds one worker's learner, buffers and trials, sized for its device."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rms import RunningMeanStd
from rover import worlds
from rover.processes import Helper
from rover.scoring import PolicyDriver, play
from rover.training.actor import Actor
from rover.training.device import matmul_dtype, require_faster
from rover.training.job import Job
from rover.training.lane import Lane, Mailbox, Reward
from rover.training.learner import Learner
from rover.training.mixing import open_for_training
from rover.training.rollout import Rollout
from rover.training.team import Team
from rover.trials import HOLD
from rover.weights import Policy

NORMALISER_SAMPLE = 512  # observations per worker and rollout


def batch_sizes(on_gpu: bool, budget: float) -> tuple[int, int]:
    """Slots per core, and minibatches. A longer run can afford fewer, less noisy steps."""
    if on_gpu:
        return 2048, 8  # smaller batches leave the cores waiting on transfers
    if budget < 300:
        return 512, 4
    return 1024, 4 if budget < 1200 else 2


class Core:
    """One core's part of the simulation: a lane in each group, and a share of the scoring."""

    def __init__(self, job: Job, number: int, mailboxes: Sequence[Mailbox], reward: Reward) -> None:
        self._job, self._number = job, number
        # The tick count is in the seed so that a restart meets new worlds.
        random = np.random.default_rng((job.settings.seed, number, job.checkpoint.ticks))
        self.lanes = [
            Lane(open_for_training(job, len(mailbox.obs)), mailbox, reward, random)
            for mailbox in mailboxes
        ]

    def ready(self) -> None:
        """Its answer shows that the first observations are in the mailboxes."""

    def drive(self, group: int, step: int) -> None:
        self.lanes[group].drive(step)

    def turn_over(self) -> list[tuple[int, float, int]]:
        return [lane.turn_over() for lane in self.lanes]

    def score(self, policy: Policy, trials: int) -> float:
        job = self._job
        share = worlds.draw(worlds.SELECTION, (job.settings.seed, self._number), trials)
        driver = partial(PolicyDriver, policy)
        return float(play(driver, job.open_simulator, share, on_decision=job.pulse.beat).mean())


@dataclass
class Group:
    """Slots that act together. With a GPU there are two: one acts while the other simulates."""

    index: int
    actor: Actor
    cores: list[Helper[Core]]
    driving: bool = False

    def drive(self, step: int) -> None:
        """Start the chosen actions on their way. `wait` before reading the result."""
        for core in self.cores:
            core.ask(Core.drive, self.index, step)
        self.driving = True

    def wait(self) -> None:
        for core in self.cores if self.driving else ():
            core.answer()
        self.driving = False


class Worker:
    def __init__(self, job: Job, team: Team, reward: Reward) -> None:
        settings, device = job.settings, torch.device(job.device)
        self.settings, self.team, self.beat = settings, team, job.pulse.beat
        forked = job.cores > 1 or device.type == "cuda"
        groups = 2 if forked else 1
        slots, minibatches = batch_sizes(forked, job.checkpoint.budget)
        slots, self.minibatches = settings.slots or slots, settings.minibatches or minibatches
        lane_slots = math.ceil(slots / (groups * self.minibatches)) * self.minibatches
        group_slots, obs_dim = lane_slots * job.cores, job.exported.agent.obs_dim
        self._mailboxes = [
            Mailbox.shared(group_slots, obs_dim, settings.segment) for _ in range(groups)
        ]
        self.cores: list[Helper[Core]] = []
        for index in range(job.cores):
            parts = [mailbox.part(_nth(index, lane_slots)) for mailbox in self._mailboxes]
            number = team.rank * job.cores + index
            self.cores.append(Helper(partial(Core, job, number, parts, reward), forked))

        if device.type == "cuda":
            torch.cuda.set_device(device.index or 0)
            if settings.device == "auto":
                require_faster(device, settings.precision, job.cores)
        # Replicas stay identical only if they round alike.
        all_agree = team.gather(matmul_dtype(settings.precision, device) == torch.bfloat16).all()
        dtype = torch.bfloat16 if all_agree else torch.float32
        self.learner = Learner(job.exported.snapshot(), settings, device, dtype)
        self.learner.restore(job.checkpoint.state)
        self.macros = job.macros
        self.rollout = Rollout(self.learner.trunk, settings.segment, groups * group_slots)
        self.ticks_per_rollout = HOLD * settings.segment * self.rollout.slots * team.size
        self.groups = [
            Group(
                index,
                Actor(self.learner, mailbox, self.rollout, _nth(index, group_slots)),
                self.cores,
            )
            for index, mailbox in enumerate(self._mailboxes)
        ]
        self._on_every_core(Core.ready)
        if self.learner.normaliser.count == 0:
            self.update_normaliser()

    def _on_every_core(self, function: Callable[..., object], *arguments: object) -> list[Any]:
        for core in self.cores:
            core.ask(function, *arguments)
        return [core.answer() for core in self.cores]

    def turn_over(self) -> NDArray[np.float64]:
        """Start new trials. Returns the team's completed ones, their total score and attempts."""
        totals = self.team.gather(self._on_every_core(Core.turn_over))
        return np.asarray(totals.reshape(-1, 3).sum(axis=0))

    def score(self, policy: Policy, trials_per_core: int) -> float:
        """The argmax mean on the selection worlds, in float32 on the CPU as the scorer plays."""
        return float(
            self.team.gather(self._on_every_core(Core.score, policy, trials_per_core)).mean()
        )

    def update_normaliser(self) -> None:
        """Take in a sample of every worker's present observations."""
        sample = RunningMeanStd(self.learner.agent.obs_dim)
        obs = self._mailboxes[0].obs
        sample.update(obs[:: math.ceil(len(obs) / NORMALISER_SAMPLE)])
        counts = np.full_like(sample.mean, sample.count)
        for mean, var, count in self.team.gather((sample.mean, sample.var, counts)):
            self.learner.normaliser.merge(mean, var, count[0])


def _nth(index: int, size: int) -> slice:
    return slice(index * size, (index + 1) * size)
