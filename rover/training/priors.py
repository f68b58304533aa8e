"""What the policy leans toward before it learns: its first weights, and exploration's prior."""

import torch
from torch import Tensor, nn

from agent import Agent
from rover.rules import Control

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


def first_biases(macros: tuple[int, ...]) -> Tensor:
    return torch.tensor([FIRST_BIASES.get(word, OTHER_BIAS) for word in macros])


def exploration_prior(macros: tuple[int, ...]) -> Tensor:
    """The logits that exploration pulls toward, and so what breaks a tie between actions.

    The heater costs too little in one decision for advantages to show, yet left on it empties the
    battery.
    """
    return torch.tensor([HEATER_LEAN if word & Control.HEATER else 0.0 for word in macros])


@torch.no_grad()
def initialise(agent: Agent, macros: tuple[int, ...], seed: int) -> None:
    torch.manual_seed(seed)
    for module in agent.modules():
        if callable(reset := getattr(module, "reset_parameters", None)):
            reset()
    encoder = agent.get_parameter("encoder.0.weight")
    nn.init.orthogonal_(encoder)
    # A sensor that never moves is exactly 0 once normalised, so its weights stay at this zero. If
    # it then moves on an unseen world, it cannot disturb the policy.
    encoder[:, : agent.obs_dim] = 0.0
    nn.init.orthogonal_(agent.actor.weight, gain=0.01)
    agent.actor.bias.copy_(first_biases(macros))
