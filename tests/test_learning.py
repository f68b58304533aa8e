"""The algorithm, in one process."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from helpers import Toy, iterate, lively_policy, make_job, make_worker
from rover.training.optimiser import Optimiser
from rover.training.selection import Selector

import train
from agent import Agent
from rover.scoring import PolicyDriver, play
from rover.sim.core import EmbeddedSimulator
from rover.training.reward import training_reward
from rover.training.settings import Settings
from rover.trials import Outcome, TrialRunner


def scramble(worker):
    """Make the policy depend strongly on its inputs and its memory."""
    torch.manual_seed(0)
    for parameter in worker.learner.agent.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    worker.learner.trunk.refresh()
    return worker


def test_advantages_run_through_respawns_bootstrap_at_the_edge_and_stop_with_the_trial():
    rewards, values = torch.tensor([[1.0, 1], [-4, -4]]), torch.tensor([[2.0, 2], [4, 4], [8, 8]])
    result = train.advantages(rewards, values, torch.tensor([False, True]), 0.5, 0.5)
    # Last step: -4 + 0.5 * 8 - 4, or without the 8. First: 1 + 0.5 * 4 - 2, plus a quarter of that.
    assert result.tolist() == [[0, -1], [-4, -8]]


@pytest.mark.parametrize("cores", [1, 2], ids=["in one process", "with helpers, as on a GPU"])
def test_the_update_replays_exactly_what_the_rollout_saw(cores):
    """From the first rollout on, with sensors far from 0, through respawns and new trials."""
    worker = scramble(make_worker(replace(make_job(Toy, segment=10), cores=cores)))
    update, batch, ended = train.Update(worker), worker.rollout.batch, 0
    for _ in range(4):
        train.collect(worker)
        ended += worker.turn_over()[0]
        for first in range(2):
            update.minibatch.load(batch, slice(first, None, 2))
            part = update.minibatch
            log_probs, _ = worker.learner.heads(
                update.recurrence(part.inputs, part.memory[0]).flatten(0, 1)
            )
            replayed = log_probs.gather(0, part.actions.view(1, -1)).view_as(part.log_probs)
            torch.testing.assert_close(replayed, part.log_probs, atol=1e-5, rtol=0)
        worker.update_normaliser()
    starts_empty = ~batch.memory[0].any(dim=1)
    assert torch.equal(starts_empty, batch.inputs[0, :, -1] == 0)
    assert 0 < starts_empty.sum() < worker.rollout.slots
    assert batch.inputs[1:-1, :, -2].any()  # a respawn
    assert ended > 0
    for core in worker.cores:
        core.close()


def test_the_fast_actor_agrees_with_agent_step_across_segments():
    worker = scramble(make_worker(make_job(Toy, segment=5)))
    (group,), learner, rollout = worker.groups, worker.learner, worker.rollout
    runner, memory = worker.cores[0]._held.lanes[0].runner, learner.agent.initial(8)
    for _ in range(6):
        group.actor.begin_segment()
        for step in range(5):
            rest = (
                runner.previous_action,
                runner.previous_reward,
                runner.attempt_start,
                runner.elapsed,
            )
            inputs = (learner.rms.normalize(runner.obs), *rest, runner.trial_start)
            logits, value, memory = learner.agent.step(*map(torch.tensor, inputs), memory)
            group.actor.act()
            chosen = logits.log_softmax(1).gather(1, rollout.batch.actions[step, :, None])[:, 0]
            torch.testing.assert_close(rollout.batch.log_probs[step], chosen, atol=1e-4, rtol=0)
            torch.testing.assert_close(rollout.values[step], value, atol=1e-4, rtol=0)
            group.drive(step)
            group.wait()
        group.actor.end_segment()
        assert rollout.trial_ended.tolist() == runner.trial_over.tolist()
        worker.turn_over()
        worker.update_normaliser()


def test_actions_are_sampled_with_the_policys_probabilities():
    worker = make_worker(make_job(Toy, segment=10, slots=512))
    worker.learner.agent.actor.weight.data.zero_()
    worker.learner.agent.actor.bias.data = torch.tensor([0.2, 0.7, 0.1]).log()
    train.collect(worker)
    counts = worker.rollout.batch.actions.flatten().bincount()
    assert (counts / counts.sum()).tolist() == pytest.approx([0.2, 0.7, 0.1], abs=0.02)


def test_the_training_reward_never_reaches_the_inputs():
    first, second = (make_worker(make_job(Toy, segment=10, crash_cost=cost)) for cost in (0, 99))
    train.collect(first)
    train.collect(second)
    assert not torch.equal(first.rollout.rewards, second.rollout.rewards)
    assert torch.equal(first.rollout.batch.inputs, second.rollout.batch.inputs)


def test_a_sensor_that_never_moved_in_training_cannot_change_the_action():
    worker = make_worker(make_job(Toy, segment=10))
    iterate(worker, train.Update(worker), 10)
    policy, zero = worker.learner.policy.snapshot(), torch.zeros(3)
    obs = np.array([[0.02, 1010, 1, 7], [0.02, 1010, 1, -50], [0.02, 1030, 1, 7]])
    sensors = torch.tensor(policy.rms.normalize(obs))
    logits, *_ = policy.agent.step(sensors, zero, zero, zero, zero, zero, policy.agent.initial(3))
    assert torch.allclose(logits[0], logits[1], atol=1e-7, rtol=0)
    assert not torch.allclose(logits[0], logits[2], atol=1e-5, rtol=0)


def test_the_same_seed_gives_the_same_weights_and_another_does_not():
    weights = []
    for seed in (1, 1, 2):
        worker = make_worker(make_job(seed=seed))
        iterate(worker, train.Update(worker), 2)
        weights.append(worker.learner.agent.gru.weight_hh)
    assert torch.equal(weights[0], weights[1])
    assert not torch.equal(weights[0], weights[2])


class Riddle(Toy):
    """The first attempt shows two cues and goes nowhere. In the second, they name the pedals that
    drive, one after the other. The previous action, with three values, cannot carry both.
    """

    def __init__(self, slots):
        super().__init__(slots, trial_ticks=48)
        self.cue, self.second = np.zeros((2, slots), int), np.zeros(slots, bool)

    def reset_at(self, slot, seed, trial_start, obs):
        self.x[slot], self.age[slot], self.second[slot] = 1.0, 0, not trial_start
        if trial_start:
            self.cue[:, slot] = 1 + seed % 2, 1 + seed // 2 % 2
        obs[:] = 1 / self.x_scale, *self.cue[:, slot] * trial_start, 0

    def step(self, words, obs, reward, terminated, truncated):
        self.age += 1
        wanted = np.where(self.age <= 8, *self.cue)
        self.x += self.second & (self.age <= 16) & (words == wanted)
        terminated[:], truncated[:], reward[:], obs[:] = ~self.second & (self.age == 24), 0, 0, 0
        obs[:, 0] = self.x / self.x_scale


def test_the_trainer_learns_a_task_that_needs_memory_across_attempts():
    worker = make_worker(
        make_job(Riddle, segment=6, slots=64, crash_cost=0, crash_share=0, exploration=0.05)
    )
    iterate(worker, train.Update(worker), 250)
    policy = worker.learner.policy.snapshot()
    kept, wiped = (
        play(partial(PolicyDriver, policy, wipe), Riddle, range(32)) for wipe in (False, True)
    )
    assert kept.mean() == pytest.approx(17)
    assert wiped.mean() <= 15


def test_a_nan_observation_does_not_stop_learning():
    class Glitchy(Toy):
        def step(self, words, obs, reward, *flags):
            super().step(words, obs, reward, *flags)
            obs[0, 1], obs[1:2], reward[2:3] = np.nan, np.nan, np.inf

    worker = make_worker(make_job(Glitchy, segment=10))
    iterate(worker, train.Update(worker), 3)
    assert worker.learner.optimiser.state["steps"] == 6
    assert all(np.isfinite(array).all() for array in worker.learner.state().values())


def test_a_nan_gradient_is_skipped_and_a_rollout_of_them_is_an_error():
    worker = make_worker(make_job(Toy, segment=10))
    update = train.Update(worker)
    train.collect(worker)
    worker.rollout.batch.log_probs[0, 0] = torch.nan
    assert update(0.0)["skipped_steps"] == 1
    assert all(np.isfinite(array).all() for array in worker.learner.state().values())
    worker.rollout.batch.log_probs[0] = torch.nan
    with pytest.raises(FloatingPointError):
        update(0.0)


def test_rescaling_values_keeps_the_critics_predictions():
    learner, memory = make_worker(make_job(Toy, segment=10)).learner, torch.randn(5, 128)
    before = learner.heads(memory)[1]
    learner.rescale_values(40.0, 9.0)
    assert learner.value_spread > 1
    after = learner.value_mean + learner.value_spread * learner.heads(memory)[1]
    torch.testing.assert_close(after, before, atol=1e-5, rtol=0)


def test_the_optimiser_matches_torchs_muon_and_adam():
    torch.manual_seed(0)
    ours, settings = Agent(148, 19), Settings(weight_decay=0.1)
    first, theirs = copy.deepcopy(ours), copy.deepcopy(ours)
    optimiser = Optimiser(ours, settings, torch.float32)
    matrices = [theirs.encoder[0].weight, theirs.gru.weight_ih, theirs.gru.weight_hh]
    rest = [one for one in theirs.parameters() if all(one is not matrix for matrix in matrices)]
    muon = torch.optim.Muon(matrices, settings.muon_rate, weight_decay=0.1, momentum=0.9)
    adam = torch.optim.Adam(rest, settings.adam_rate)
    for _ in range(3):
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            other.grad = mine.grad.normal_().clone()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        for stepper in (optimiser, muon, adam):
            stepper.step()
    for start, mine, other in zip(
        first.parameters(), ours.parameters(), theirs.parameters(), strict=True
    ):
        tolerance = (
            0.03 if any(other is matrix for matrix in matrices) else 1e-3
        )  # theirs is bfloat16
        assert (mine - other).norm() < tolerance * (other - start).norm()


def test_a_worse_policy_never_replaces_a_better_one():
    first, better, worse = (lively_policy(seed) for seed in range(3))
    scores = {id(first): 50, id(better): 70, id(worse): 60}
    selector = Selector(first, lambda policy, trials: scores[id(policy)] + trials)
    assert selector.challenge(better, 1) == (71, 51)
    assert selector.challenge(worse, 1) == (61, 71)
    assert selector.challenge(worse, 100) == (160, 170)  # both play the longer list of worlds
    assert selector.best is better


def test_a_crash_costs_the_distance_thrown_away_up_to_what_time_could_add():
    runner = TrialRunner(Toy(3, trial_ticks=7200))
    runner.ticks[:] = 600, 600, 6900
    failed = np.array([False, True, True])
    outcome = Outcome(np.full(3, 100.0), np.ones(3), np.full(3, 0.25), np.zeros(3), failed)
    settings = Settings(progress_pay=0.5, crash_cost=10, crash_share=0.5)
    assert training_reward(outcome, runner, settings).tolist() == [0.75, 0.75 - 60, 0.75 - 15]


def test_spending_energy_costs_and_gaining_it_earns_nothing():
    zero, energy = np.zeros(3), np.array([0.5, -2, 99])
    outcome, runner = Outcome(zero, zero, zero, energy, zero > 0), TrialRunner(Toy(3))
    assert training_reward(outcome, runner, Settings(energy_price=2)).tolist() == [-1, 0, -10]


def test_energy_has_no_price_where_the_reward_has_another_form(caplog):
    class Stingy(EmbeddedSimulator):
        def step(self, words, obs, reward, *flags):
            super().step(words, obs, reward, *flags)
            reward /= 2

    assert make_job().settings.energy_price > 0
    for simulator in (Stingy, Toy):
        assert make_job(simulator, segment=10).settings.energy_price == 0
    assert caplog.text.count("not priced") == 2


def test_with_nothing_to_gain_the_policy_leaves_the_heater_off():
    class Indifferent(Toy):
        macros = (1, 4097)

    worker = make_worker(make_job(Indifferent, segment=10, slots=64, exploration=1))
    worker.learner.agent.actor.bias.data = torch.tensor([0.0, 1.0])
    iterate(worker, train.Update(worker), 60)
    assert worker.rollout.batch.actions.float().mean() < 0.3  # a plain bonus would give a half
