"""The simulator's side of a rollout: one core's trials, seen through shared memory."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rover import worlds
from rover.processes import shared_zeros
from rover.simulator import Simulator
from rover.trials import HOLD, Actions, Floats, Outcome, TrialRunner

Reward = Callable[[Outcome, TrialRunner], Floats]


@dataclass(frozen=True)
class Mailbox:
    """What lanes and the actor exchange."""

    obs: Floats  # [slots, obs_dim], raw
    # [7, slots]: the previous action and reward, attempt start, elapsed, trial start, trial over,
    # and a uniform draw that picks the next action.
    news: Floats
    actions: Actions  # [slots]
    rewards: Floats  # [steps, slots], for training

    @classmethod
    def shared(cls, slots: int, obs_dim: int, steps: int) -> "Mailbox":
        return cls(
            shared_zeros((slots, obs_dim), np.float32),
            shared_zeros((7, slots), np.float32),
            shared_zeros((slots,), np.int64),
            shared_zeros((steps, slots), np.float32),
        )

    def part(self, slots: slice) -> "Mailbox":
        return Mailbox(
            self.obs[slots], self.news[:, slots], self.actions[slots], self.rewards[:, slots]
        )


class Lane:
    """Plays whole trials in segments, with the actions that it finds in its mailbox."""

    def __init__(
        self, simulator: Simulator, mailbox: Mailbox, reward: Reward, random: np.random.Generator
    ) -> None:
        self.runner = TrialRunner(simulator, mailbox.obs)
        self._mailbox, self._reward, self._random = mailbox, reward, random
        self._segments = simulator.trial_ticks // (HOLD * len(mailbox.rewards))
        # First trials are dropped early, each after its own number of segments, so that from then
        # on every rollout holds every part of a trial.
        offsets = np.arange(simulator.slots) + random.integers(self._segments)
        self._segments_left = 1 + offsets % self._segments
        self._start_trials(np.arange(simulator.slots))

    def drive(self, step: int) -> None:
        outcome = self.runner.step(self._mailbox.actions)
        self._mailbox.rewards[step] = self._reward(outcome, self.runner)
        self._publish()

    def turn_over(self) -> tuple[int, float, int]:
        """Start new trials where due. Returns those completed, their total score and attempts."""
        runner, over = self.runner, self.runner.trial_over
        totals = int(over.sum()), float(runner.scores[over].sum()), int(runner.attempts[over].sum())
        self._segments_left -= 1
        due = np.flatnonzero(self._segments_left == 0)
        self._segments_left[due] = self._segments
        self._start_trials(due)
        return totals

    def _start_trials(self, slots: NDArray[np.intp]) -> None:
        drawn = worlds.draw(worlds.TRAINING, self._random, len(slots))
        for slot, world in zip(slots.tolist(), drawn, strict=True):
            self.runner.start_trial(slot, world)
        self._publish()

    def _publish(self) -> None:
        runner = self.runner
        self._mailbox.news[:] = (
            runner.previous_action,
            runner.previous_reward,
            runner.attempt_start,
            runner.elapsed,
            runner.trial_start,
            runner.trial_over,
            self._random.random(runner.slots, np.float32),
        )
