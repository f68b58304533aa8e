"""Builds one worker's learner, buffers and lanes, sized for its device."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch

from rms import RunningMeanStd
from rover.training.device import matmul_dtype, require_faster
from rover.training.job import Job
from rover.training.lane import Lane
from rover.training.learner import Learner
from rover.training.rollout import Rollout
from rover.training.team import Team
from rover.trials import HOLD, TrialRunner

Result = TypeVar("Result")
CPU_SLOTS, GPU_SLOTS = 512, 2048


class Worker:
    def __init__(self, job: Job, team: Team) -> None:
        settings, device = job.settings, torch.device(job.device)
        self.settings, self.team, self.beat = settings, team, job.pulse.beat
        if device.type == "cuda":
            torch.cuda.set_device(device.index or 0)
            if settings.device == "auto":
                require_faster(device, settings.precision, job.threads)
        # Replicas stay identical only if they round alike.
        all_have_bfloat16 = team.gather(matmul_dtype(settings.precision, device) == torch.bfloat16).all()
        dtype = torch.bfloat16 if all_have_bfloat16 else torch.float32
        self.learner = Learner(job.exported.snapshot(), settings, device, dtype)
        self.learner.restore(job.checkpoint.state)

        slots = settings.slots or (GPU_SLOTS if device.type == "cuda" else CPU_SLOTS)
        slots -= slots % settings.minibatches
        lanes = int(settings.opt("lanes", job.threads))
        self.rollout = Rollout(self.learner.trunk, settings.segment, slots * lanes)
        self.ticks_per_rollout = HOLD * settings.segment * self.rollout.slots * team.size
        # The tick count is in the seed so that a restart meets new worlds.
        random = np.random.default_rng((settings.seed, team.rank, job.checkpoint.ticks))
        self.lanes = [
            Lane(TrialRunner(job.open_simulator(slots)), self.learner, self.rollout, index * slots, stream)
            for index, stream in enumerate(random.spawn(lanes))
        ]
        self._pool, self._warm = ThreadPoolExecutor(lanes), False
        if self.learner.normaliser.count == 0:
            self.update_normaliser()

    def in_every_lane(self, work: Callable[[Lane], Result]) -> list[Result]:
        """At once, except the first time, when lanes record their CUDA graphs one by one."""
        together, self._warm = self._warm and len(self.lanes) > 1, True
        return list((self._pool.map if together else map)(work, self.lanes))

    def update_normaliser(self) -> None:
        """Take in a sample of every worker's present observations. Call it between updates only."""
        sample = RunningMeanStd(self.learner.agent.obs_dim)
        sample.update(np.concatenate([lane.runner.obs[: 512 // len(self.lanes)] for lane in self.lanes]))
        counts = np.full_like(sample.mean, sample.count)
        for mean, var, count in self.team.gather((sample.mean, sample.var, counts)):
            self.learner.normaliser.merge(mean, var, count[0])
