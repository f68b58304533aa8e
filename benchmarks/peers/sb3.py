"""sb3-contrib's RecurrentPPO, given our inputs, reward, first biases, memory size and one epoch."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from benchmarks.peers.common import blank_policy
from rover import rules
from rover.sim.sb3 import RoverVecEnv
from rover.training.priors import first_biases
from rover.training.reward import State, training_reward
from rover.training.settings import Settings
from rover.trials.runner import HOLD, Outcome, TrialRunner
from rover.trials.scoring import Driver
from rover.trials.simulator import Floats, Integers
from rover.weights import Policy

SLOTS, STEPS, MINIBATCHES, RATE = 256, 30, 4, 3e-3  # the best score among those tried
REWARD_SCALE = 0.1  # sb3 does not normalise value targets


def network_inputs(layout: Policy, runner: TrialRunner) -> Floats:
    """What our encoder would see. `layout` lends its normaliser, and none of its weights."""
    obs, *rest = map(torch.from_numpy, runner.inputs)
    return layout.agent.encoder_input(layout.rms.normalize(obs), *rest).numpy()


class Trials(RoverVecEnv):
    """With our inputs and reward, and no time spent on `infos`."""

    shows_clock = True

    def __init__(self) -> None:
        super().__init__(SLOTS)
        self.layout, self._settings = blank_policy(self.runner.spec), Settings()
        self._state = np.zeros((len(State._fields), SLOTS), np.float32)
        size = self.layout.agent.input_dim
        self.observation_space = spaces.Box(-rules.SENSOR_CLIP, rules.SENSOR_CLIP, (size,))

    def reset(self) -> Floats:
        super().reset()
        self.layout.rms.update(self.runner.obs)
        return self.observations()

    def observations(self) -> Floats:
        return network_inputs(self.layout, self.runner)

    def rewards(self, outcome: Outcome) -> Floats:
        terms = training_reward(outcome, self._settings, 0.0, State(*self._state))
        self._state[:, self.runner.trial_over] = 0
        return REWARD_SCALE * np.sum(list(terms.values()), axis=0)

    def infos(self) -> list[dict[str, Any]]:
        return [{} for _ in range(SLOTS)]


class Encoder(BaseFeaturesExtractor):
    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space, rules.HIDDEN_SIZE)
        self.linear = torch.nn.Linear(space.shape[0], rules.HIDDEN_SIZE)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.tanh(self.linear(inputs))


class Sb3Driver:
    def __init__(self, network: Any, layout: Policy) -> None:
        self._network, self._layout, self._memory = network, layout, None

    def __call__(self, runner: TrialRunner) -> Integers:
        inputs = network_inputs(self._layout, runner)
        actions, self._memory = self._network.predict(
            inputs, self._memory, runner.trial_start, True
        )
        return actions


def train(
    seed: int, shared: bool = False
) -> Iterator[tuple[int, Callable[[], Callable[[], Driver]]]]:
    """After each update, yields the ticks so far and a way to take a snapshot.

    With `shared`, the critic reads the actor's memory: faster, but it learns less.
    """
    trials, ours = Trials(), Settings()
    network: dict[str, Any] = {
        "features_extractor_class": Encoder,
        "lstm_hidden_size": rules.HIDDEN_SIZE,
        "net_arch": [],
        "shared_lstm": shared,
        "enable_critic_lstm": not shared,
    }
    model = RecurrentPPO(
        "MlpLstmPolicy",
        trials,
        learning_rate=RATE,
        n_steps=STEPS,
        batch_size=SLOTS * STEPS // MINIBATCHES,
        n_epochs=1,
        gamma=ours.gamma,
        gae_lambda=ours.gae_lambda,
        ent_coef=ours.exploration,
        policy_kwargs=network,
        seed=seed,
        device="cpu",
    )
    model.set_logger(Logger(None, []))  # or every `learn` leaves a temporary folder behind
    model.policy.action_net.bias.data = first_biases(rules.MACROS)
    while True:
        model.learn(SLOTS * STEPS, reset_num_timesteps=False, log_interval=10**9)
        trials.layout.rms.update(trials.runner.obs)
        del model.policy.action_dist.distribution  # its autograd graph cannot be copied
        yield (
            model.num_timesteps * HOLD,
            lambda: partial(Sb3Driver, copy.deepcopy(model.policy), trials.layout.snapshot()),
        )
