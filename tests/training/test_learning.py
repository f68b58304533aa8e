"""The algorithm, in one process."""

import copy
import math
from functools import partial

import numpy as np
import pytest
import torch
from helpers import (
    EMBEDDED,
    QUICK,
    TRAIN,
    Lever,
    Toy,
    load_policy,
    make_job,
    metrics,
    run,
    toy_settings,
    toy_simulators,
    work,
)

import train
from agent import Agent
from rms import RunningMeanStd
from rover import rules
from rover.run import launch
from rover.sim.core import EmbeddedSimulator
from rover.training import drain
from rover.training.envs import Envs
from rover.training.fast_gru import FastGRU
from rover.training.optim import Average, Optimiser, ValueScale
from rover.training.priors import initialise
from rover.training.reward import State, shows_energy, training_reward
from rover.training.rollout import Rollout
from rover.training.settings import Settings
from rover.trials import worlds
from rover.trials.runner import Outcome
from rover.trials.scoring import PolicyDriver, play
from rover.trials.simulator import Spec
from rover.trials.statistics import Estimate
from rover.weights import Policy


class Parts:
    """What `train.train` builds, with a policy that depends strongly on its inputs and memory."""

    def __init__(self, toy=Toy, cores=1, dtype=torch.float32, **settings):
        self.settings, random = toy_settings(**settings), np.random.default_rng(0)
        slots, steps = self.settings.slots, self.settings.segment
        self.envs = Envs(toy_simulators(toy), slots, cores, self.settings, random, 0.0)
        self.agent, self.rms = Agent(4, 3), RunningMeanStd(4)
        initialise(self.agent, self.envs.spec.macros, 0)
        for parameter in self.agent.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
        self.rms.update(self.envs.obs)
        self.optimiser = Optimiser(self.agent, 0.05, dtype)
        self.acting = FastGRU(self.agent, 1, self.envs.slots, dtype)
        self.learning = FastGRU(
            self.agent, steps, self.envs.slots // self.settings.minibatches, dtype
        )
        self.rollout = Rollout.empty(self.agent, steps, self.envs.slots, dtype)
        self.memory = self.agent.initial(self.envs.slots)

    def collect(self):
        parts = (self.envs, self.agent, self.rms, self.acting, self.memory, self.rollout)
        self.logged = train.collect(*parts, self.settings, 0)
        return self.rollout

    def update(self):
        parts = (self.agent, self.learning, self.optimiser, self.rollout, torch.zeros(3))
        return train.update(*parts, self.settings, 1.0, self.settings.exploration)


def policy_of(checkpoint):
    return Policy.of(checkpoint.state)


def test_advantages_run_through_respawns_bootstrap_at_the_edge_and_stop_with_the_trial():
    rewards, values = torch.tensor([[1.0, 1], [-4, -4]]), torch.tensor([[2.0, 2], [4, 4], [8, 8]])
    advantages, returns = train.gae(rewards, values, torch.tensor([[False, True]]), 0.5, 0.5)
    # Last step: -4 + 0.5 * 8 - 4, or without the 8. First: 1 + 0.5 * 4 - 2, plus a quarter of that.
    assert advantages.tolist() == [[0, -1], [-4, -8]]
    assert returns.tolist() == [[2, 1], [0, -4]]


def test_the_loss_and_its_gradient_match_a_case_worked_by_hand():
    """Four decisions for action 0, now at probability 3/4, with ratios 1.5, 1.5, 0.75 and 1."""
    batch = Rollout.empty(Agent(1, 2), 1, 4, torch.float32)
    batch.log_probs[:] = torch.tensor([0.5, 0.5, 1.0, 0.75]).log()
    batch.advantages[:], batch.returns[:] = torch.tensor([2.0, -2, -1, 4]), torch.tensor(1.0)
    logits = torch.tensor([[[math.log(3), 0.0]] * 4], requires_grad=True)
    values, prior = torch.tensor([[1.0, 3, 1, 1]]), torch.tensor([0.0, -math.log(4)])
    settings = Settings(clip=0.2, value_weight=3)

    loss, found = train.ppo_loss(logits, values, batch, prior, 0.0, settings)
    policy_loss = -(1.2 * 2 + 1.5 * -2 + 0.8 * -1 + 4) / 4
    assert loss.item() == pytest.approx(policy_loss + 3 * 0.5 * 4 / 4)
    # The first and third are clipped. For the others: -ratio * advantage * (1 - 3/4) / 4.
    (gradient,) = torch.autograd.grad(loss, logits)
    assert gradient[0, :, 0].tolist() == pytest.approx([0, 3 / 16, 0, -4 / 16])
    entropy = -0.75 * math.log(0.75) - 0.25 * math.log(0.25)
    kl = (2 * (0.5 - math.log(1.5)) - 0.25 - math.log(0.75)) / 4
    assert [found[name].item() for name in ("entropy", "kl", "clip_fraction")] == pytest.approx(
        [entropy, kl, 0.75], rel=1e-5
    )
    # The prior's probabilities are 4/5 and 1/5.
    one_way = -entropy + 0.25 * math.log(4)
    other_way = -0.8 * math.log(0.75) - 0.2 * math.log(0.25)
    exploring, _ = train.ppo_loss(logits, values, batch, prior, 0.5, settings)
    assert (exploring - loss).item() == pytest.approx(0.5 * (one_way + other_way), rel=1e-5)


def test_a_budget_in_ticks_drives_the_reward(tmp_path, monkeypatch):
    seen, plain = [], train.training_reward
    monkeypatch.setattr(train, "training_reward", lambda *a: seen.append(a[2]) or plain(*a))
    assert work(make_job(tmp_path, ticks=4 * 640)).ticks == 4 * 640
    assert seen[::10] == [0, 0.25, 0.5, 0.75]


def test_a_run_stopped_at_a_quarter_exports_what_a_run_given_that_quarter_does(tmp_path):
    def stopping(settings, run):
        advance = run.advance

        def advance_or_stop(*counts):
            job.status.stop = job.status.ticks + counts[0] == QUICK["ticks"]
            advance(*counts)

        run.advance = advance_or_stop
        train.train(settings, run)

    launch.work(stopping, job := make_job(tmp_path / "a", Lever, **QUICK | {"ticks": 4 * 51_200}))
    assert work(short := make_job(tmp_path / "b", Lever, **QUICK)).proven
    assert job.policy_path.read_bytes() == short.policy_path.read_bytes()


@pytest.mark.parametrize("steps", [400, 40_000])
def test_the_average_forgets_the_first_weights_and_smooths_the_latest(steps):
    agent = Agent(4, 3)
    agent.actor.bias.data[:] = 100
    average = Average(agent)
    for step in range(1, steps // 4 + 1):
        agent.actor.bias.data[:] = 5 + (-1) ** step
        average.follow(agent, 4, 4 * step, train.schedules(Settings(), 4 * step)[0])
    assert average.agent.actor.bias.tolist() == pytest.approx([5] * 3, abs=0.1)


@pytest.mark.parametrize("cores", [1, 2], ids=["on one core", "on two, as beside a GPU"])
def test_the_update_replays_exactly_what_the_rollout_saw(cores):
    """From the first rollout on, with sensors far from 0, through respawns and new trials."""
    parts, completed = Parts(cores=cores), 0
    for _ in range(4):
        rollout = parts.collect()
        completed += len(parts.envs.start_due_trials(0.0)[0])
        for batch in rollout.minibatches(parts.learning.slots):
            logits, _ = parts.agent.heads(parts.learning(batch.inputs, batch.memory[0]))
            replayed = logits.log_softmax(-1).gather(-1, batch.actions[..., None])[..., 0]
            torch.testing.assert_close(replayed, batch.log_probs, atol=1e-5, rtol=0)
        parts.rms.update(parts.envs.obs)
    starts_empty = ~rollout.memory[0].any(dim=1)
    assert torch.equal(starts_empty, rollout.inputs[0, :, -1] == 0)
    assert 0 < starts_empty.sum() < parts.envs.slots
    assert rollout.inputs[1:, :, -2].any()  # a respawn
    assert completed > 0


def test_collecting_agrees_with_agent_step_across_segments():
    parts, slow = Parts(segment=5), []
    envs, step, memory = parts.envs, parts.envs.step, parts.memory.clone()

    def look():
        obs, *rest = map(torch.tensor, (*envs.inputs, envs.trial_start))
        return parts.agent.step(parts.rms.normalize(obs), *rest, memory)

    def watched(actions):
        nonlocal memory
        logits, value, memory = look()
        slow.append(torch.stack((logits.log_softmax(1)[range(8), actions], value)))
        return step(actions)

    envs.step = watched
    for _ in range(6):
        rollout = parts.collect()
        fast = torch.stack((rollout.log_probs, rollout.values[:-1]), dim=1)
        torch.testing.assert_close(fast, torch.stack(slow[-5:]), atol=1e-4, rtol=0)
        torch.testing.assert_close(rollout.values[-1], look()[1], atol=1e-4, rtol=0)
        assert rollout.trial_ended[0].tolist() == envs.trial_over.tolist()
        envs.start_due_trials(0.0)
        parts.rms.update(envs.obs)


def test_actions_are_sampled_with_the_policys_probabilities():
    torch.manual_seed(0)
    counts = train.sample(torch.tensor([0.2, 0.7, 0.0, 0.1]).expand(20_000, 4)).bincount()
    assert (counts / 20_000).tolist() == pytest.approx([0.2, 0.7, 0, 0.1], abs=0.01)
    assert counts[2] == 0


def test_the_training_reward_never_reaches_the_inputs():
    first, second = (Parts(crash_cost=cost).collect() for cost in (0, 99))
    assert not torch.equal(first.rewards, second.rewards)
    assert torch.equal(first.inputs, second.inputs)


def test_bfloat16_moves_the_weights_as_float32_does():
    moves, rollout = [], Parts(slots=64).collect()
    rollout.advantages[:], rollout.returns[:] = rollout.rewards, rollout.values[1:] + 1
    for dtype in (torch.float32, torch.bfloat16):
        parts = Parts(slots=64, minibatches=1, dtype=dtype)
        before, parts.rollout = copy.deepcopy(parts.agent.state_dict()), rollout
        parts.update()
        change = [(new - before[name]).flatten() for name, new in parts.agent.state_dict().items()]
        moves.append((parts.optimiser.gradient, torch.cat(change)))
    (gradient, move), (rough_gradient, rough_move) = moves
    assert 0 < (gradient - rough_gradient).norm() < 0.03 * gradient.norm()
    assert torch.cosine_similarity(move, rough_move, dim=0) > 0.9


@pytest.mark.parametrize(
    ("owner", "method"),
    [(Agent, "encoder_input"), (RunningMeanStd, "normalize")],
    ids=["agent.py", "rms.py"],
)
def test_an_edit_to_the_users_files_changes_training(tmp_path, monkeypatch, owner, method):
    plain, before = getattr(owner, method), work(make_job(tmp_path / "before")).state
    monkeypatch.setattr(owner, method, lambda *arguments: 0 * plain(*arguments))
    after = work(make_job(tmp_path / "after")).state
    assert before["encoder.0.weight"][:, :4].any()
    assert not after["encoder.0.weight"][:, :4].any()  # it saw no sensor


def test_a_sensor_that_never_moved_in_training_cannot_change_the_action(tmp_path):
    policy, zero = policy_of(work(make_job(tmp_path))), torch.zeros(3)
    sensors = policy.rms.normalize([[0.02, 1010, 1, 7], [0.02, 1010, 1, -50], [0.02, 1030, 1, 7]])
    logits, *_ = policy.agent.step(sensors, zero, zero, zero, zero, zero, policy.agent.initial(3))
    assert torch.allclose(logits[0], logits[1], atol=1e-7, rtol=0)
    assert not torch.allclose(logits[0], logits[2], atol=1e-5, rtol=0)


def test_each_epoch_is_another_pass(tmp_path):
    assert work(make_job(tmp_path, epochs=3)).state["optimiser.steps"] == 10 * 2 * 3


class Riddle(Toy):
    """The first attempt shows two cues and goes nowhere. In the second, they name the pedals that
    drive, one after the other. The previous action, with three values, cannot carry both.
    """

    def __init__(self, slots):
        super().__init__(slots, trial_ticks=48)
        self.cue, self.second = np.zeros((slots, 2), int), np.zeros(slots, bool)

    def reset(self, slots, seeds, trial_start):
        obs, self.second[slots] = super().reset(slots, seeds, trial_start), not trial_start
        if trial_start:
            self.cue[slots] = 1 + np.column_stack((seeds % 2, seeds // 2 % 2))
        obs[:, 1:3], obs[:, 3] = self.cue[slots] * trial_start, 0
        return obs

    def tick(self, words, obs):
        self.x += self.second & (self.age <= 16) & (words == np.where(self.age <= 8, *self.cue.T))
        obs[:, 0], obs[:, 1:] = self.x / 100, 0
        return 0, ~self.second & (self.age == 24)


def test_the_trainer_learns_to_remember_across_a_respawn_within_one_segment(tmp_path):
    free = {"crash_cost": 0, "crash_share": 0, "energy_price": 0, "exploration": 0.05}
    work(make_job(tmp_path, Riddle, segment=6, slots=64, ticks=250 * 64 * 48, **free))
    policy = load_policy(tmp_path, 4, 3)
    kept, wiped = (
        play(partial(PolicyDriver, policy, wipe), Riddle, range(32)) for wipe in (False, True)
    )
    assert kept.mean() == pytest.approx(17)
    assert wiped.mean() <= 15


@pytest.mark.slow
def test_a_short_real_run_exports_a_file_that_beats_the_untrained_one(tmp_path):
    flags = ("--ticks", 3.5e6, "--workers", 1, "--slots", 128, "--minibatches", 2, "--segment", 15)
    run(TRAIN, *flags, "--invented", 0, "--output", tmp_path)
    untrained = Policy(Agent(148, 19), RunningMeanStd(148))
    initialise(untrained.agent, rules.MACROS, Settings.seed)
    chosen = worlds.draw(worlds.REPORT, 0, 96)
    before, after = (
        play(partial(PolicyDriver, policy), EMBEDDED, chosen)
        for policy in (untrained, load_policy(tmp_path))
    )
    assert Estimate.of(after - before).interval[0] > 10


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_garbled_sensors_rewards_and_positions_do_not_stop_learning(tmp_path, value):
    class Glitchy(Lever):
        def tick(self, words, obs):
            _, ended = super().tick(words, obs)
            obs[:, 1], obs[0], self.x[1] = value, value, value
            return value, ended

    checkpoint = work(make_job(tmp_path, Glitchy, **QUICK))
    assert checkpoint.state["optimiser.steps"] == 2 * 20
    assert checkpoint.proven


def test_a_nan_gradient_is_skipped_and_moves_nothing():
    parts = Parts(minibatches=1)
    parts.collect().advantages.normal_()
    parts.update()  # so that there is momentum
    before = copy.deepcopy(parts.agent.state_dict() | parts.optimiser.state_dict())
    parts.rollout.log_probs[0, 0] = torch.nan
    assert parts.update()["skipped_steps"] == 1
    after = parts.agent.state_dict() | parts.optimiser.state_dict()
    torch.testing.assert_close(after, before, atol=0, rtol=0)


def test_a_rollout_with_no_finite_gradient_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(train, "training_reward", lambda outcome, *_: {"x": outcome.x * np.nan})
    with pytest.raises(FloatingPointError):
        work(make_job(tmp_path))


def test_rescaling_values_keeps_the_critics_predictions():
    critic, scale, memory = torch.nn.Linear(128, 1), ValueScale(), torch.randn(5, 128)
    before = scale.to_metres(critic(memory))
    scale.follow(40.0, 9.0, critic)
    assert (scale.mean, scale.std) == pytest.approx((2, 1.4))
    torch.testing.assert_close(scale.to_metres(critic(memory)), before, atol=1e-5, rtol=0)


def test_the_optimiser_matches_torchs_muon_and_adam():
    torch.manual_seed(0)
    ours = Agent(148, 19)
    first, theirs = copy.deepcopy(ours), copy.deepcopy(ours)
    optimiser = Optimiser(ours, 0.1, torch.float32)
    matrices = [theirs.encoder[0].weight, theirs.gru.weight_ih, theirs.gru.weight_hh]
    rest = [one for one in theirs.parameters() if all(one is not matrix for matrix in matrices)]
    muon = torch.optim.Muon(matrices, 0.015, weight_decay=0.1, momentum=0.9)
    adam = torch.optim.Adam(rest, 0.003)
    for _ in range(3):
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            other.grad = mine.grad.normal_().clone()
        optimiser.step(0.015, 0.003)
        muon.step()
        adam.step()
    for start, mine, other in zip(
        first.parameters(), ours.parameters(), theirs.parameters(), strict=True
    ):
        in_bfloat16 = any(other is matrix for matrix in matrices)
        assert (mine - other).norm() < (0.03 if in_bfloat16 else 1e-3) * (other - start).norm()


def rewards(settings, decisions, **fields):
    """The rewards of a slot's decisions. A field is one value, or a list to cycle through."""
    usual = {"x": 100.0, "failed": False, "seconds_left": 110.0, "battery": 60.0}
    given = dict.fromkeys(Outcome.__annotations__, 0.0) | usual | fields
    state, found = State(*np.zeros((len(State._fields), 1))), []
    for index in range(decisions):
        now = {name: np.resize(value, decisions)[index, None] for name, value in given.items()}
        now["obs"] = np.full((1, 148), now.pop("battery") / 75)
        found.append(sum(training_reward(Outcome(**now), settings, 0, state).values())[0])
    return np.array(found)


def test_a_crash_costs_the_distance_thrown_away_up_to_what_time_could_add():
    settings = Settings(progress_pay=0.5, crash_cost=10, crash_share=0.5)
    ends = {"failed": [False, True, True], "seconds_left": [110, 110, 5]}
    found = rewards(settings, 3, progress=1, record_gain=0.25, **ends)
    assert found.tolist() == [0.75, 0.75 - 60, 0.75 - 15]


def test_spending_energy_costs_and_gaining_it_earns_nothing():
    assert rewards(Settings(energy_price=2), 3, energy=[0.5, -2, 99]).tolist() == [-1, 0, -10]


@pytest.mark.parametrize(
    "dying", [{}, {"x": np.linspace(50, 100, 76), "battery": np.linspace(40, 0, 76)}]
)
def test_a_slow_death_costs_what_a_crash_does_and_most_of_it_before_the_end(dying):
    settings = Settings(crash_cost=10, crash_share=0.5)
    found = rewards(settings, 76, failed=[False] * 75 + [True], **dying)
    assert found.sum() == pytest.approx(-60)
    assert found[:-1].sum() < -55


def test_a_rover_that_gets_away_has_its_charge_refunded():
    found = rewards(Settings(), 60, x=[100] * 59 + [100.5], battery=[60, np.nan])
    assert found[-1] > 40
    assert found.sum() == pytest.approx(0, abs=1e-9)


class Gaugeless(EmbeddedSimulator):
    def hold(self, words, obs):
        hold = super().hold(words, obs)
        obs[:, 6] = 0
        return hold


def test_a_battery_sensor_that_cannot_be_trusted_is_never_taken_for_a_flat_battery(tmp_path):
    work(make_job(tmp_path, Gaugeless, ticks=1, segment=5, battery_reserve=0.35))
    assert metrics(tmp_path)[0]["reward_crash"] == 0


def test_a_reward_term_sees_the_decision_keeps_state_for_a_trial_and_is_logged(monkeypatch):
    def counting(outcome, settings, progress, state):
        state.still[:] += 1
        terms = {"count": state.still, "action": outcome.action, "attempt": 100 * outcome.attempt}
        return terms | {"x": 0 * outcome.obs[:, 0]}

    monkeypatch.setattr(train, "training_reward", counting)
    parts = Parts()
    for _ in range(3):
        rollout = parts.collect()
        parts.envs.start_due_trials(0.0)
    decisions = rollout.inputs[..., -1] * parts.envs.spec.trial_ticks / 8
    torch.testing.assert_close((rollout.rewards - rollout.actions) % 100, decisions + 1)
    assert set((rollout.rewards // 100).unique().tolist()) > {1}
    assert parts.logged["reward_action"] == pytest.approx(rollout.actions.float().mean())


def test_energy_is_read_only_from_a_reward_of_the_known_form():
    class Stingy(EmbeddedSimulator):
        def hold(self, words, obs):
            hold = super().hold(words, obs)
            return hold._replace(rewards=hold.rewards / 2)

    class Scaled(EmbeddedSimulator):
        def hold(self, words, obs):
            hold = super().hold(words, obs)
            obs[:, drain.SPEED] *= 1.02
            return hold

    assert shows_energy(Gaugeless(8)) == (True, False)
    assert shows_energy(EMBEDDED(8)) == (True, True)
    assert shows_energy(Stingy(8)) == (False, True)
    assert shows_energy(Scaled(8)) == (True, False)
    assert shows_energy(Toy(8)) == (False, False)


def test_with_nothing_to_gain_the_policy_leaves_the_heater_off(tmp_path):
    def indifferent(slots):
        toy = Toy(slots)
        toy.spec = Spec(4, (1, 4097), 100.0, 160)
        return toy

    agent = policy_of(
        work(make_job(tmp_path, indifferent, ticks=2.5e4, adam_rate=0.01, exploration=1))
    ).agent
    memory = agent.gru(agent.encoder(torch.zeros(1, 9)))
    heater = agent.heads(memory)[0].softmax(1)[0, 1]
    assert heater < 0.25  # a plain entropy bonus would give a half
