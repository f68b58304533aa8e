"""One thread's share of a rollout: its trials, and the sampling policy that drives them."""

import numpy as np
import torch

from rover import worlds
from rover.training.device import Replayed
from rover.training.learner import Learner
from rover.training.recurrence import Recurrence
from rover.training.rollout import Rollout
from rover.trials import HOLD, Actions, TrialRunner


class Lane:
    """Plays `runner`'s slots, and records them in the rollout from `first_slot` on.

    Each decision costs one transfer to the device and one back. Lanes do not wait for each other
    within a rollout, so one lane's resets and transfers overlap with the others' simulation.
    """

    def __init__(
        self,
        runner: TrialRunner,
        learner: Learner,
        rollout: Rollout,
        first_slot: int,
        random: np.random.Generator,
    ) -> None:
        self.runner, self._learner, self._rollout, self._random = runner, learner, rollout, random
        slots, device = runner.slots, learner.device
        self.slots = slice(first_slot, first_slot + slots)
        self.rewards = rollout.rewards.numpy()[:, self.slots]
        self._recurrence = Recurrence(learner.trunk, 1, slots)
        self._memory = learner.agent.initial(slots, device)
        self._carried = torch.zeros_like(self._memory)
        self._inputs = rollout.batch.inputs.new_zeros(1, slots, learner.agent.input_dim)
        self._step = torch.zeros(1, dtype=torch.long, device=device)
        self._decide = Replayed(self._sample, device)

        # The sensors, then five numbers per slot. On the CPU, both ends are the same memory.
        pinned, sizes = device.type == "cuda", (runner.obs.size, 5 * slots)
        self._outbox = torch.zeros(sum(sizes), pin_memory=pinned)
        self._inbox = self._outbox.to(device)
        self._sent_obs, self._sent_rest = (
            part.view(-1, width).numpy()
            for part, width in zip(self._outbox.split(sizes), (runner.obs.shape[1], slots), strict=True)
        )
        obs, rest = self._inbox.split(sizes)
        self._received = (obs.view(slots, -1), *rest.view(5, slots))
        self._actions = torch.zeros(slots, dtype=torch.long, pin_memory=pinned)

        # First trials are dropped early, each after its own number of segments, so that from then
        # on every rollout holds every part of a trial.
        segments = runner.simulator.trial_ticks // (HOLD * rollout.steps)
        self._segments_left = 1 + np.arange(first_slot, first_slot + slots) % segments
        self._segments = segments
        self._start_trials(np.arange(slots))

    def act(self) -> Actions:
        """Sample each slot's next action, and record the decision."""
        runner = self.runner
        self._learner.normaliser.normalize(runner.obs, out=self._sent_obs)
        if not np.isfinite(self._sent_obs.min()):  # the normaliser clips infinities but not NaN
            np.nan_to_num(self._sent_obs, copy=False)
        self._sent_rest[:] = (
            runner.previous_action,
            runner.previous_reward,
            runner.attempt_start,
            runner.elapsed,
            self._random.random(runner.slots, np.float32),
        )
        self._decide()
        actions: Actions = self._actions.numpy()
        return actions

    def begin_segment(self) -> None:
        self._memory.copy_(self._carried)
        self._rollout.batch.memory[0, self.slots] = self._carried
        self._step.zero_()

    def end_segment(self) -> tuple[int, float, int]:
        """Value the last state, and start new trials where due.

        Returns how many trials were completed, with their total score and total attempts.
        """
        runner, over = self.runner, self.runner.trial_over
        self._carried.copy_(self._memory)
        self.act()
        self._rollout.trial_ended.numpy()[self.slots] = over
        totals = int(over.sum()), float(runner.scores[over].sum()), int(runner.attempts[over].sum())
        self._segments_left -= 1
        due = np.flatnonzero(self._segments_left == 0)
        self._segments_left[due] = self._segments
        self._start_trials(due)
        return totals

    def _start_trials(self, slots: np.ndarray) -> None:
        drawn = self._random.integers(worlds.TRAINING.start, worlds.TRAINING.stop, len(slots))
        for slot, world in zip(slots.tolist(), drawn.tolist(), strict=True):
            self.runner.start_trial(slot, world)
        self._carried.index_fill_(0, torch.from_numpy(slots).to(self._carried.device), 0.0)

    @torch.no_grad()
    def _sample(self) -> None:
        learner, batch = self._learner, self._rollout.batch
        self._inbox.copy_(self._outbox, non_blocking=True)
        obs, action, reward, attempt_start, elapsed, luck = self._received
        learner.agent.encoder_input(obs, action, reward, attempt_start, elapsed, self._inputs[0])
        self._memory.copy_(self._recurrence.forward(self._inputs, self._memory)[0])
        log_probs, value = learner.heads(self._memory)
        cumulative = log_probs.exp().cumsum(0)
        actions = (cumulative[:-1] <= luck * cumulative[-1]).sum(0, keepdim=True)
        self._actions.copy_(actions[0], non_blocking=True)
        for buffer, row in (
            (batch.inputs, self._inputs),
            (batch.actions, actions),
            (batch.log_probs, log_probs.gather(0, actions)),
            (self._rollout.values, (learner.value_mean + learner.value_spread * value)[None]),
        ):
            buffer[:, self.slots].index_copy_(0, self._step, row)
        self._step += 1
