"""Readies the critic of a weights file, whose scale and reward are unknown, for `--init`."""

import torch

from agent import Agent
from rover.training import distributed
from rover.training.fast_gru import FastGRU
from rover.training.rollout import Rollout

ROLLOUTS = 30  # by then the values have settled, and the batch holds every part of a trial
SHARE = 0.1  # of the budget, where that is fewer
RIDGE = 1e-4


@torch.no_grad()
def fit_critic(agent: Agent, gru: FastGRU, rollout: Rollout) -> None:
    """Set the critic head by least squares on the returns. The policy does not change."""
    size = agent.hidden_size + 1
    products = rollout.returns.new_zeros(size + 1, size + 1, dtype=torch.float64)
    for batch in rollout.minibatches(gru.slots):
        memory, returns = gru(batch.inputs, batch.memory[0]), batch.returns[..., None]
        rows = torch.cat((memory, torch.ones_like(returns), returns), dim=2).flatten(0, 1).double()
        products += rows.T @ rows / rollout.returns.numel()
    distributed.average(products)
    products.diagonal().add_(RIDGE)
    head = torch.linalg.solve(products[:size, :size], products[:size, size])
    agent.critic.weight[0], agent.critic.bias[0] = head[:-1], head[-1]
