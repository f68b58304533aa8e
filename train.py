"""Recurrent PPO for the rover, against the clock: collect, advantages, update, export.

`python train.py --help` lists the settings, and docs/method.md gives the reasons for them.
"""

# ruff: noqa: E402
import time

from rover.machine import use_one_thread_per_task

STARTED = time.monotonic()  # loading torch counts against the budget
use_one_thread_per_task()

from functools import partial

import torch
from torch import Tensor

from rover.errors import clear_errors
from rover.training.device import Replayed
from rover.training.job import Job
from rover.training.launch import launch
from rover.training.learner import exploration_prior
from rover.training.recurrence import Recurrence
from rover.training.reward import training_reward
from rover.training.rollout import Batch
from rover.training.settings import Settings
from rover.training.team import Team
from rover.training.timekeeper import Timekeeper
from rover.training.worker import Worker

DECAY_SHARE = 0.7  # learning rates fall linearly to nothing over this last part of the budget
DIAGNOSTICS = ("entropy", "kl", "clip_fraction", "value_loss")


def collect(worker: Worker) -> None:
    """Play one segment in every slot, sampling actions, and record it in `worker.rollout`."""
    for group in worker.groups:
        group.actor.begin_segment()
    for step in range(worker.settings.segment):
        for group in worker.groups:
            group.wait()
            group.actor.act()
            group.drive(step)
        worker.beat()
    for group in worker.groups:
        group.wait()
        group.actor.end_segment()


def advantages(
    rewards: Tensor, values: Tensor, trial_ended: Tensor, gamma: float, gae_lambda: float
) -> Tensor:
    """GAE from rewards [steps, slots] and values [steps + 1, slots].

    It runs through respawns, since the next attempt belongs to the same trial. It bootstraps at
    the rollout's edge unless the trial ended there, which is a true ending: the policy sees the
    clock.
    """
    following = values[1:].clone()
    following[-1].masked_fill_(trial_ended, 0.0)
    result = rewards + gamma * following - values[:-1]
    for step in reversed(range(len(rewards) - 1)):
        result[step].add_(result[step + 1], alpha=gamma * gae_lambda)
    return result


def ppo_loss(
    log_probs: Tensor,
    values: Tensor,
    batch: Batch,
    exploration: Tensor,
    prior: Tensor,
    settings: Settings,
) -> tuple[Tensor, Tensor]:
    """The loss and its `DIAGNOSTICS`, from log-probabilities [actions, n] and values [n]."""
    log_ratio = log_probs.gather(0, batch.actions.view(1, -1))[0] - batch.log_probs.flatten()
    ratio, advantage = log_ratio.exp(), batch.advantages.flatten()
    clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
    policy_loss = -torch.minimum(ratio * advantage, clipped * advantage).mean()
    value_loss = 0.5 * (values - batch.returns.flatten()).square().mean()
    probs = log_probs.exp()
    entropy = -(probs * log_probs).sum(0).mean()
    # Up to a constant, minus the KL divergence from the prior, taken both ways. The first way stops
    # caring about an action once it is rare. The second does not, and keeps alive the rare presses
    # that skills such as restarting the engine are built from.
    variety = entropy + (prior @ probs).mean() + (prior.softmax(0) @ log_probs).mean()
    loss = policy_loss + settings.value_weight * value_loss - exploration * variety
    with torch.no_grad():
        kl, clip_fraction = (ratio - 1 - log_ratio).mean(), (ratio != clipped).float().mean()
        return loss, torch.stack((entropy, kl, clip_fraction, value_loss))


class Update:
    """One pass over a rollout, in minibatches of whole slots. Workers average their gradients."""

    def __init__(self, worker: Worker) -> None:
        self.worker, learner, rollout = worker, worker.learner, worker.rollout
        slots = rollout.slots // worker.minibatches
        self.minibatch = Batch.empty(learner.trunk, rollout.steps, slots)
        self.recurrence = Recurrence(learner.trunk, rollout.steps, slots)
        self.exploration = torch.zeros((), device=learner.device)
        self.prior = exploration_prior(worker.macros).to(learner.device)
        self.diagnostics = torch.zeros(len(DIAGNOSTICS), device=learner.device)
        self.find_gradient = Replayed(self._find_gradient, learner.device)
        self.step = Replayed(learner.step, learner.device)

    def __call__(self, progress: float) -> dict[str, float]:
        """Learn from the rollout, with the schedules at `progress` (0 to 1) through the budget."""
        worker = self.worker
        settings, optimiser = worker.settings, worker.learner.optimiser
        optimiser.rate_scale.fill_(min(1.0, (1 - progress) / DECAY_SHARE))
        self.exploration.fill_(settings.exploration * (1 - progress))
        explained_variance = self._set_targets()
        self.diagnostics.zero_()
        skipped = 0
        for first in range(worker.minibatches):
            self.minibatch.load(worker.rollout.batch, slice(first, None, worker.minibatches))
            self.find_gradient()
            if worker.team.average(optimiser.gradient).norm().isfinite():
                self.step()
            else:
                skipped += 1
            worker.beat()
        if skipped == worker.minibatches:
            raise FloatingPointError("no minibatch gave a finite gradient")
        means = zip(DIAGNOSTICS, (self.diagnostics / worker.minibatches).tolist(), strict=True)
        return dict(means) | {"explained_variance": explained_variance, "skipped_steps": skipped}

    def _set_targets(self) -> float:
        """Set advantages and returns, normalised over all workers. Returns explained variance."""
        rollout, learner, settings = self.worker.rollout, self.worker.learner, self.worker.settings
        advantage = advantages(
            rollout.rewards,
            rollout.values,
            rollout.trial_ended,
            settings.gamma,
            settings.gae_lambda,
        )
        returns = advantage + rollout.values[:-1]
        both = torch.stack((advantage, returns)).flatten(1).double()
        mean, square = self.worker.team.average(torch.stack((both.mean(1), both.square().mean(1))))
        spread = (square - mean.square()).clamp(min=1e-12).sqrt()
        learner.rescale_values(float(mean[1]), float(spread[1]))
        rollout.batch.advantages[:-1] = (advantage - mean[0]) / spread[0]
        rollout.batch.returns[:-1] = (returns - learner.value_mean) / learner.value_spread
        return 1 - float(spread[0] / spread[1]) ** 2

    def _find_gradient(self) -> None:
        learner, batch = self.worker.learner, self.minibatch
        memory = self.recurrence(batch.inputs, batch.memory[0])
        log_probs, values = learner.heads(memory.flatten(0, 1))
        loss, diagnostics = ppo_loss(
            log_probs, values, batch, self.exploration, self.prior, self.worker.settings
        )
        learner.optimiser.gradient.zero_()
        torch.autograd.backward(loss)
        self.diagnostics += diagnostics


def train(job: Job, team: Team) -> None:
    """One worker's whole run. The timekeeper exports the best policy between rollouts."""
    worker = Worker(job, team, partial(training_reward, settings=job.settings))
    update = Update(worker)
    timekeeper = Timekeeper(job, worker)
    for progress in timekeeper.rollouts():
        with timekeeper.phase("collect"):
            collect(worker)
            trials, score, attempts = worker.turn_over()
        timekeeper.note(trials, score=score, attempts=attempts)
        with timekeeper.phase("update"):
            timekeeper.note(**update(progress))
            worker.update_normaliser()


def main() -> None:
    with clear_errors():
        launch(train, STARTED)


if __name__ == "__main__":
    main()
