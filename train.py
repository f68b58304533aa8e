"""Recurrent PPO for the rover, over whole trials: collect, advantages, update, export.

`python train.py --help` lists the settings, and docs/method.md gives the reasons for them.
"""

# ruff: noqa: E402
import time
from functools import partial

from rover.system.machine import use_one_thread_per_task

STARTED = time.monotonic()  # loading torch counts against the budget
use_one_thread_per_task()
if __name__ == "__main__":  # before torch, which takes seconds to load
    from rover.run.recipe import refuse_typos

    refuse_typos()

import torch
from torch import Tensor

from agent import Agent
from rms import RunningMeanStd
from rover import rules
from rover.run.launch import launch
from rover.run.run import Run
from rover.system.graphs import graphed
from rover.training import distributed, fusion, warm_up
from rover.training.envs import Envs
from rover.training.fast_gru import FastGRU, log_softmax
from rover.training.fusion import fastest_gru, fused
from rover.training.optim import Average, Optimiser, ValueScale
from rover.training.priors import exploration_prior, initialise
from rover.training.reward import training_reward
from rover.training.rollout import Rollout
from rover.training.settings import Settings
from rover.trials.simulator import Spec
from rover.weights import Policy, export

FULL_RATE_STEPS = 1000  # after these, the rates fall with the square root of the steps
INIT_SCALE = 0.3  # of the rates and of exploration, for weights that are already trained
INIT_STEPS = 200  # a file has no optimiser state, so its rates rise from 0 over these


def schedules(settings: Settings, steps: int) -> tuple[float, float]:
    """The factor on the learning rates, and the weight of exploration, after so many steps.

    They need no end. What is exported is an average of the weights, so a run is good at any moment.
    """
    rate = min(1.0, (FULL_RATE_STEPS / max(steps, 1)) ** 0.5)
    if settings.init:
        rate *= INIT_SCALE * min(1.0, steps / INIT_STEPS)
    return rate, rate * settings.exploration


@torch.no_grad()
def collect(
    envs: Envs,
    agent: Agent,
    rms: RunningMeanStd,
    gru: FastGRU,
    carried: Tensor,
    rollout: Rollout,
    settings: Settings,
    progress: float,
) -> dict[str, Tensor]:
    """Play one segment in every slot, sampling actions, into `rollout`. Returns the mean rewards.

    `carried`, [slots, hidden], is the memory from call to call. Only a trial's start clears it.
    """
    tensor, rewards = partial(torch.as_tensor, device=carried.device), []
    rollout.memory[0] = memory = carried.masked_fill_(tensor(envs.trial_start)[:, None], 0.0)
    for step in range(settings.segment):
        rollout.inputs[step] = inputs = observe(envs, agent, rms, rollout.inputs)
        memory = gru(inputs[None], memory)[0]  # `agent.step`, the fast way
        actions, rollout.log_probs[step], rollout.values[step] = act(agent, memory)
        rollout.actions[step] = actions
        outcome = envs.step(envs.array(actions.to(envs.device)))
        terms = training_reward(outcome, settings, progress, envs.reward_state)
        rewards.append(torch.stack([tensor(term) for term in terms.values()]))
    carried[:], rollout.rewards[:] = memory, (by_term := torch.stack(rewards)).sum(1)
    # One more look, for the value to bootstrap from. The memory does not keep it.
    memory = gru(observe(envs, agent, rms, rollout.inputs)[None], memory)[0]
    rollout.values[-1], rollout.trial_ended[0] = agent.heads(memory)[1], tensor(envs.trial_over)
    means = zip(terms, by_term.mean((0, 2)), strict=True)
    return {"reward": rollout.rewards.mean()} | {f"reward_{name}": mean for name, mean in means}


@fused
def observe(envs: Envs, agent: Agent, rms: RunningMeanStd, like: Tensor) -> Tensor:
    """The encoder's input for the next decision, [slots, input_dim]."""
    obs, *rest = (torch.as_tensor(array, device=like.device) for array in envs.inputs)
    return agent.encoder_input(envs.adapt(rms.normalize(obs), obs), *rest).to(like.dtype)


@fused
def act(agent: Agent, memory: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Sampled actions, their log-probabilities and the values, each [slots]."""
    logits, values = agent.heads(memory)
    log_probs = log_softmax(logits)
    actions = sample(log_probs.exp())
    return actions, log_probs.gather(1, actions[:, None])[:, 0], values


def sample(probs: Tensor) -> Tensor:
    """One action for each row of [slots, actions]. `torch.multinomial` is several times slower."""
    cumulative = probs.cumsum(1)
    draws = torch.rand_like(cumulative[:, -1:]) * cumulative[:, -1:]
    return (cumulative[:, :-1] <= draws).sum(1)


def gae(
    rewards: Tensor, values: Tensor, trial_ended: Tensor, gamma: float, gae_lambda: float
) -> tuple[Tensor, Tensor]:
    """Advantages and returns, from rewards [steps, slots] and values [steps + 1, slots].

    They run through respawns, since the next attempt belongs to the same trial. They bootstrap at
    the rollout's edge unless the trial ended there, which is a true ending: the policy sees the
    clock.
    """
    following = values[1:].clone()
    following[-1:].masked_fill_(trial_ended, 0.0)
    advantages = rewards + gamma * following - values[:-1]
    for step in reversed(range(len(rewards) - 1)):
        advantages[step].add_(advantages[step + 1], alpha=gamma * gae_lambda)
    return advantages, advantages + values[:-1]


@fused
def ppo_loss(
    logits: Tensor,
    values: Tensor,
    batch: Rollout,
    prior: Tensor,
    exploration: float,
    settings: Settings,
) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss and its diagnostics, from logits [steps, slots, actions] and their values."""
    log_probs = log_softmax(logits)
    log_ratio = log_probs.gather(-1, batch.actions[..., None])[..., 0] - batch.log_probs
    ratio = log_ratio.exp()
    clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
    policy_loss = -torch.minimum(ratio * batch.advantages, clipped * batch.advantages).mean()
    value_loss = 0.5 * (values - batch.returns).square().mean()
    # Up to a constant, the KL divergence from the prior, taken both ways. The first way stops
    # caring about an action once it is rare. The second does not, and keeps alive the rare presses
    # that skills such as restarting the engine are built from.
    probs = log_probs.exp()
    entropy = -(probs * log_probs).sum(-1).mean()
    divergence = -entropy - (probs * prior + prior.softmax(0) * log_probs).sum(-1).mean()
    loss = policy_loss + settings.value_weight * value_loss + exploration * divergence
    return loss, {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": entropy,
        "kl": (ratio - 1 - log_ratio).mean(),
        "clip_fraction": (ratio != clipped).float().mean(),
    }


def update(
    agent: Agent,
    gru: FastGRU,
    optimiser: Optimiser,
    rollout: Rollout,
    prior: Tensor,
    settings: Settings,
    rate: float,
    exploration: float,
) -> dict[str, Tensor]:
    """Learn from the rollout, in minibatches of whole slots. Returns the mean diagnostics."""
    rows = []
    for batch in settings.epochs * rollout.minibatches(gru.slots):
        memory = gru(batch.inputs, batch.memory[0])
        logits, values = agent.heads(memory)
        loss, diagnostics = ppo_loss(logits, values, batch, prior, exploration, settings)
        optimiser.gradient.zero_()
        loss.backward()
        distributed.average(optimiser.gradient)
        norm = optimiser.step(rate * settings.muon_rate, rate * settings.adam_rate)
        diagnostics["gradient_norm"] = norm
        rows.append(torch.stack(list(diagnostics.values())).detach())
    taken = (table := torch.stack(rows))[:, -1:].isfinite()
    means = table.where(taken, torch.nan).nanmean(0)
    return dict(zip(diagnostics, means, strict=True)) | {"skipped_steps": (~taken).sum()}


def first_network(spec: Spec, settings: Settings) -> tuple[Agent, RunningMeanStd]:
    agent, rms = Agent(spec.obs_dim, spec.action_dim), RunningMeanStd(spec.obs_dim)
    initialise(agent, spec.macros, settings.seed)
    return agent, rms


def train(settings: Settings, run: Run) -> None:
    """One worker's whole run. Each has its own trials, and all keep identical weights."""
    fusion.enable(run.fused)
    spec = run.simulators.spec
    agent, rms = first_network(spec, settings)
    optimiser = Optimiser(agent.to(run.device), settings.weight_decay, run.dtype)
    value_scale, average = ValueScale().to(run.device), Average(agent)
    run.restore(agent, rms=rms, optimiser=optimiser, value=value_scale, average=average.agent)

    slots, minibatches = settings.batch_sizes(run.on_gpu, run.nominal_seconds)
    envs = Envs(run.simulators, slots, run.cores, settings, run.random, run.progress, run.device)
    acting_gru = fastest_gru(agent, 1, envs.slots, run.dtype)
    learning_gru = fastest_gru(agent, settings.segment, envs.slots // minibatches, run.dtype)
    rollout = Rollout.empty(agent, settings.segment, envs.slots, run.dtype)
    memory = agent.initial(envs.slots, run.device)
    prior = exploration_prior(spec.macros).to(run.device)
    if not settings.init and rms.count == 0:
        rms.update(distributed.gather(envs.sample_sensors())[0].flatten(0, 1))
    # On a GPU, each of these two is one launch.
    acting = partial(collect, envs, agent, rms, acting_gru, memory, rollout, settings)
    learning = partial(update, agent, learning_gru, optimiser, rollout, prior, settings)
    play = graphed(acting, envs.device if run.graphs else "cpu")
    learn = graphed(learning, run.graph_device)

    while not run.finished:
        progress = run.progress
        with run.phase("collect"):
            run.log(**play(progress))
            scores, attempts = envs.start_due_trials(progress)
            run.log(**envs.metrics)

        with run.phase("update"):
            values = value_scale.to_metres(rollout.values)
            advantages, returns = gae(
                rollout.rewards, values, rollout.trial_ended, settings.gamma, settings.gae_lambda
            )
            # Whatever scales the data is taken over all workers, in one exchange.
            mean, std, sensors = distributed.pool((advantages, returns), envs.sample_sensors())
            value_scale.follow(mean[1], std[1], agent.critic)
            rollout.advantages[:] = (advantages - mean[0]) / std[0]
            rollout.returns[:] = value_scale.from_metres(returns)
            if run.warming_up:
                warm_up.fit_critic(agent, learning_gru, rollout)
            else:
                rate, exploration = schedules(settings, optimiser.steps)
                metrics = learn(rate, exploration)
                if metrics["policy_loss"].isnan():
                    raise FloatingPointError("no gradient was finite; is the reward finite?")
                run.log(**metrics, muon_rate=rate * settings.muon_rate, exploration=exploration)
                average.follow(agent, settings.epochs * minibatches, optimiser.steps, rate)
            if not settings.init:  # a trained file keeps its normaliser
                rms.update(sensors)

        run.log(explained_variance=1 - (std[0] / std[1]) ** 2)
        run.advance(rollout.rewards.numel() * rules.TICKS_PER_DECISION, scores, attempts)
        if run.export_due:
            # Training sees a drain sensor that the rules lack, so its weights move onto real ones.
            candidate = Policy.of(envs.view.exportable(Policy(average.agent, rms).arrays()))
            if best := run.choose_export(candidate):
                with run.exporting():  # through arena.protocol.export, wherever that is installed
                    export(run.policy_path, best, run.export_seconds, run.expendable)


def main() -> None:
    launch(train, first_network, STARTED)


if __name__ == "__main__":
    main()
