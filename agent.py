"""The `rover-gru-v1` network and its input layout, both fixed by the rules."""

import torch
from torch import Tensor, nn

from rover import rules


class Agent(nn.Module):
    """Encoder, GRU memory, actor and critic. The attribute names are the file's tensor names.

    A module that you add here is trained and checkpointed, and stays out of the exported file.
    """

    def __init__(self, obs_dim: int, action_dim: int, hidden_size: int = rules.HIDDEN_SIZE) -> None:
        super().__init__()
        self.obs_dim, self.action_dim, self.hidden_size = obs_dim, action_dim, hidden_size
        self.input_dim = obs_dim + action_dim + rules.EXTRA_INPUTS
        self.encoder = nn.Sequential(nn.Linear(self.input_dim, hidden_size), nn.Tanh())
        self.gru = nn.GRUCell(hidden_size, hidden_size)
        self.actor = nn.Linear(hidden_size, action_dim)
        self.critic = nn.Linear(hidden_size, 1)

    def initial(self, n: int, device: torch.device | str = "cpu") -> Tensor:
        """Empty memory, [n, hidden_size]."""
        return torch.zeros(n, self.hidden_size, dtype=torch.float32, device=device)

    def encoder_input(
        self,
        obs: Tensor,
        prev_action: Tensor,
        prev_reward: Tensor,
        prev_done: Tensor,
        elapsed: Tensor,
    ) -> Tensor:
        """[n, input_dim], from normalised sensors [n, obs_dim] and four vectors [n]."""
        one_hot = obs.new_zeros(len(obs), self.action_dim)
        one_hot.scatter_(1, prev_action.long()[:, None], 1.0)
        reward = torch.tanh(prev_reward / rules.REWARD_SCALE)
        rest = torch.stack((reward, prev_done, elapsed), dim=1).to(obs.dtype)
        return torch.cat((obs, one_hot, rest), dim=1)

    def heads(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [..., action_dim] and values [...], from memory [..., hidden_size]."""
        return self.actor(hidden), self.critic(hidden).squeeze(-1)

    def step(
        self,
        obs: Tensor,
        prev_action: Tensor,
        prev_reward: Tensor,
        prev_done: Tensor,
        elapsed: Tensor,
        trial_start: Tensor,
        hidden: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One decision: logits [n, action_dim], value [n] and the new memory [n, hidden_size].

        `obs` is normalised and `prev_reward` is raw. Only `trial_start` clears the memory: it
        lives through the attempts of a trial.
        """
        hidden = hidden.masked_fill(trial_start.bool()[:, None], 0.0)
        inputs = self.encoder_input(obs, prev_action, prev_reward, prev_done, elapsed)
        hidden = self.gru(self.encoder(inputs), hidden)
        return *self.heads(hidden), hidden
