"""The network's side of a rollout: samples actions for a group of slots, and records them."""

import torch

from rover import rules
from rover.training.device import Replayed, pin, wait_for
from rover.training.lane import Mailbox
from rover.training.learner import Learner
from rover.training.recurrence import Recurrence
from rover.training.rollout import Rollout


class Actor:
    """Answers one mailbox, and fills the rollout's `slots`."""

    def __init__(self, learner: Learner, mailbox: Mailbox, rollout: Rollout, slots: slice) -> None:
        self._learner, self._rollout, self._slots = learner, rollout, slots
        self._obs_sent, self._news_sent = (
            torch.from_numpy(mailbox.obs),
            torch.from_numpy(mailbox.news),
        )
        self._actions_sent = torch.from_numpy(mailbox.actions)
        self._rewards_sent = torch.from_numpy(mailbox.rewards)
        device, count = learner.device, len(mailbox.actions)
        pin(device, self._obs_sent, self._news_sent, self._actions_sent)
        # On the CPU these are the mailbox itself, and copying to them does nothing.
        self._obs, self._news = self._obs_sent.to(device), self._news_sent.to(device)
        self._actions = self._actions_sent.to(device)
        self._mean, self._scale = self._obs.new_zeros(2, learner.agent.obs_dim)
        self._sensors = torch.zeros_like(self._obs)
        self._inputs = rollout.batch.inputs.new_zeros(1, count, learner.agent.input_dim)
        self._memory, self._carried = (learner.agent.initial(count, device) for _ in range(2))
        self._recurrence = Recurrence(learner.trunk, 1, count)
        self._step = torch.zeros(1, dtype=torch.long, device=device)
        self._decide = Replayed(self._sample, device)

    def begin_segment(self) -> None:
        """Fix the normaliser for the segment, and clear the memory of trials that start now."""
        normaliser = self._learner.normaliser
        self._mean.copy_(torch.from_numpy(normaliser.mean))
        self._scale.copy_(torch.from_numpy(1 / normaliser.spread))
        *_, trial_start, _, _ = self._news.copy_(self._news_sent)
        self._memory.copy_(self._carried).masked_fill_(trial_start.bool()[:, None], 0.0)
        self._rollout.batch.memory[0, self._slots] = self._memory
        self._step.zero_()

    def act(self) -> None:
        self._obs.copy_(self._obs_sent, non_blocking=True)
        self._news.copy_(self._news_sent, non_blocking=True)
        self._decide()
        self._actions_sent.copy_(self._actions, non_blocking=True)
        wait_for(self._learner.device)

    def end_segment(self) -> None:
        """Look once more, for the value to bootstrap from. The memory does not keep that look."""
        self._carried.copy_(self._memory)
        self.act()
        *_, trial_over, _ = self._news
        self._rollout.trial_ended[self._slots] = trial_over
        self._rollout.rewards[:, self._slots] = self._rewards_sent

    @torch.no_grad()
    def _sample(self) -> None:
        learner, batch = self._learner, self._rollout.batch
        action, reward, attempt_start, elapsed, _, _, luck = self._news
        sensors = torch.sub(self._obs, self._mean, out=self._sensors).mul_(self._scale)
        sensors.clamp_(-rules.SENSOR_CLIP, rules.SENSOR_CLIP).nan_to_num_()
        learner.agent.encoder_input(
            sensors, action, reward, attempt_start, elapsed, self._inputs[0]
        )
        self._memory.copy_(self._recurrence.forward(self._inputs, self._memory)[0])
        log_probs, value = learner.heads(self._memory)
        cumulative = log_probs.exp().cumsum(0)
        torch.sum(cumulative[:-1] <= luck * cumulative[-1], 0, out=self._actions)
        for buffer, row in (
            (batch.inputs, self._inputs),
            (batch.actions, self._actions[None]),
            (batch.log_probs, log_probs.gather(0, self._actions[None])),
            (self._rollout.values, (learner.value_mean + learner.value_spread * value)[None]),
        ):
            buffer[:, self._slots].index_copy_(0, self._step, row)
        self._step += 1
