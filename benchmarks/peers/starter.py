"""Plain recurrent PPO, written to the description of the contest's starter."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch.distributions import Categorical

from benchmarks.peers.common import blank_policy
from rover import rules
from rover.training.priors import first_biases
from rover.trials import worlds
from rover.trials.courses import Courses
from rover.trials.runner import HOLD, TrialRunner
from rover.trials.scoring import Driver, PolicyDriver

SLOTS, STEPS = 64, 128
GAMMA, GAE_LAMBDA = rules.REWARD_GAMMA**HOLD, 0.995**HOLD
CLIP, ENTROPY, VALUE_WEIGHT, RATE = 0.2, 0.015, 0.5, 3e-4


def restart_finished(runner: TrialRunner, random: np.random.Generator) -> None:
    """Start a trial on a training world in every slot that has none under way."""
    slots = np.flatnonzero(runner.trial_over | (runner.attempts == 0))
    runner.start_trials(worlds.draw(worlds.TRAINING, random, len(slots)), slots)


def train(seed: int) -> Iterator[tuple[int, Callable[[], Callable[[], Driver]]]]:
    """After each update, yields the ticks so far and a way to take a snapshot."""
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    runner = TrialRunner(Courses("embedded").open(SLOTS))
    restart_finished(runner, random)
    policy = blank_policy(runner.spec)
    agent, normaliser = policy.agent, policy.rms
    agent.actor.weight.data *= 0.01
    agent.actor.bias.data = first_biases(runner.spec.macros)
    optimiser = torch.optim.Adam(agent.parameters(), RATE)

    def observe() -> list[torch.Tensor]:
        obs, *rest = map(torch.tensor, (*runner.inputs, runner.trial_start))
        return [normaliser.normalize(obs), *rest]

    def step(
        seen: list[torch.Tensor], memory: torch.Tensor
    ) -> tuple[Categorical, torch.Tensor, torch.Tensor]:
        obs, action, reward, attempt_start, elapsed, trial_start = seen
        logits, value, memory = agent.step(
            obs, action, reward, attempt_start, elapsed, trial_start, memory
        )
        return Categorical(logits=logits, validate_args=False), value, memory

    memory, ticks = agent.initial(SLOTS), 0
    while True:
        replayed_memory, inputs, rows = memory, [], []
        with torch.no_grad():
            for _ in range(STEPS):
                normaliser.update(runner.obs)
                inputs.append(observe())
                choice, value, memory = step(inputs[-1], memory)
                action = choice.sample()
                runner.step(action.numpy())
                reward, alive = (
                    torch.tensor(runner.previous_reward),
                    torch.tensor(~runner.trial_over),
                )
                rows.append((action, choice.log_prob(action), value, reward, alive))
                restart_finished(runner, random)
            following = step(observe(), memory)[1]
        actions, log_probs, values, rewards, going_on = map(torch.stack, zip(*rows, strict=True))
        advantages, carried = torch.zeros_like(values), torch.zeros(SLOTS)
        for index in reversed(range(STEPS)):
            ahead = GAMMA * going_on[index] * (following + GAE_LAMBDA * carried)
            advantages[index] = carried = rewards[index] + ahead - values[index]
            following = values[index]
        returns = advantages + values
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

        replayed = []
        for seen, action in zip(inputs, actions, strict=True):
            choice, value, replayed_memory = step(seen, replayed_memory)
            replayed.append((choice.log_prob(action), choice.entropy(), value))
        new_log_probs, entropy, new_values = map(torch.stack, zip(*replayed, strict=True))
        ratio = (new_log_probs - log_probs).exp()
        gain = torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
        loss = -gain + VALUE_WEIGHT * 0.5 * (new_values - returns).square() - ENTROPY * entropy
        optimiser.zero_grad()
        loss.mean().backward()
        torch.nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
        optimiser.step()
        ticks += SLOTS * STEPS * HOLD
        yield ticks, lambda: partial(PolicyDriver, policy.snapshot())
