"""What a run learns, and so what a checkpoint holds: policy, optimiser and the critic's scale."""

import numpy as np
import torch
from torch import Tensor, nn

from rover.rules import Control
from rover.training.optimiser import Optimiser
from rover.training.recurrence import Trunk
from rover.training.settings import Settings
from rover.weights import Arrays, Policy

GAS = Control.GAS
# With no lean toward the gas, PPO never learns to drive. All-wheel drive takes two presses of one
# button, which some seeds find too late without their own lean.
FIRST_BIASES: dict[int, float] = {
    GAS: 2.5,
    GAS | Control.SHIFT_UP: 1.4,
    Control.CLUTCH | Control.SHIFT_UP: 1.4,
    Control.DRIVE_MODE: 0.5,
    GAS | Control.NOSE_UP: 0.0,
    GAS | Control.NOSE_DOWN: 0.0,
    GAS | Control.HEATER: 0.0,
    Control.HEATER: 0.0,
    Control.LIDAR: 0.0,
    Control.BRAKE: 0.0,
    GAS | Control.REVERSE: 0.0,
    Control.CLUTCH | Control.SHIFT_DOWN: 0.0,
    Control.IGNITION: 0.0,
    Control.PANEL: 0.0,
}
OTHER_BIAS = -1.0
HEATER_LEAN = -2.0
VALUE_SCALE_RATE = 0.05  # per rollout


def first_biases(macros: tuple[int, ...]) -> Tensor:
    return torch.tensor([FIRST_BIASES.get(word, OTHER_BIAS) for word in macros])


def exploration_prior(macros: tuple[int, ...]) -> Tensor:
    """The logits that exploration pulls toward, and so what breaks a tie between actions.

    The heater costs too little in one decision for advantages to show, yet left on it empties the
    battery.
    """
    return torch.tensor([HEATER_LEAN if word & Control.HEATER else 0.0 for word in macros])


@torch.no_grad()
def first_policy(obs_dim: int, macros: tuple[int, ...], seed: int) -> Policy:
    torch.manual_seed(seed)
    policy = Policy.blank(obs_dim, len(macros))
    agent = policy.agent
    encoder = agent.get_parameter("encoder.0.weight")
    nn.init.orthogonal_(encoder)
    # A sensor that never moves is exactly 0 once normalised, so its weights stay at this zero. If
    # it then moves on an unseen world, it cannot disturb the policy.
    encoder[:, :obs_dim] = 0.0
    nn.init.orthogonal_(agent.actor.weight, gain=0.01)
    agent.actor.bias.copy_(first_biases(macros))
    return policy


class Learner:
    """One replica. Every worker holds one, and keeps it identical to the others."""

    def __init__(
        self, policy: Policy, settings: Settings, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.policy, self.device = policy, device
        self.agent, self.normaliser = policy.agent.to(device), policy.normaliser
        self.trunk = Trunk(self.agent, dtype)
        self.optimiser = Optimiser(self.agent, settings, dtype)
        # The critic predicts (return - value_mean) / value_spread.
        self.value_mean = torch.zeros((), device=device)
        self.value_spread = torch.ones((), device=device)
        self._tensors = {
            **self.agent.state_dict(),
            **{f"optimiser.{name}": tensor for name, tensor in self.optimiser.state.items()},
            "value.mean": self.value_mean,
            "value.spread": self.value_spread,
        }

    def heads(self, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Log-probabilities [actions, n] and scaled values [n], from memory [n, hidden].

        Actions come first because a softmax along a short last axis does not vectorise.
        """
        actor, critic = self.agent.actor, self.agent.critic
        weight, bias = (
            torch.cat((actor.weight, critic.weight)),
            torch.cat((actor.bias, critic.bias)),
        )
        outputs = torch.nn.functional.linear(memory, weight, bias).T.contiguous()
        return outputs[:-1].log_softmax(0), outputs[-1]

    def step(self) -> None:
        self.optimiser.step()
        self.trunk.refresh()

    @torch.no_grad()
    def rescale_values(self, mean: float, spread: float) -> None:
        """Follow the returns' statistics while keeping the critic's predictions (PopArt)."""
        old_mean, old_spread = self.value_mean.clone(), self.value_spread.clone()
        self.value_mean += VALUE_SCALE_RATE * (mean - old_mean)
        self.value_spread += VALUE_SCALE_RATE * (max(spread, 0.01) - old_spread)
        critic = self.agent.critic
        critic.weight.mul_(old_spread / self.value_spread)
        critic.bias.mul_(old_spread).add_(old_mean - self.value_mean).div_(self.value_spread)

    def state(self) -> Arrays:
        arrays = {name: tensor.cpu().numpy() for name, tensor in self._tensors.items()}
        arrays |= {f"rms.{name}": value for name, value in self.normaliser.state_dict().items()}
        return {name: np.array(array, order="C") for name, array in arrays.items()}

    def restore(self, state: Arrays) -> None:
        for name, tensor in self._tensors.items():
            tensor.copy_(torch.tensor(state[name]))
        names = self.normaliser.state_dict()
        self.normaliser.load_state_dict({name: state[f"rms.{name}"] for name in names})
        self.trunk.refresh()
