from functools import partial

import numpy as np
import pytest
from helpers import EMBEDDED, Toy, lively_policy

from rover import rules
from rover.trials import worlds
from rover.trials.courses import Courses
from rover.trials.runner import TrialRunner
from rover.trials.scoring import PolicyDriver, decisions, play
from rover.trials.simulator import Combined, Spec
from rover.trials.statistics import Estimate

GAS = np.array([1])


def started(simulator, world=5):
    runner = TrialRunner(simulator)
    runner.start_trials(world + np.arange(runner.slots))
    return runner


def test_every_trial_starts_from_the_first_decisions_inputs():
    runner = started(Toy(1))
    for _ in range(7):
        runner.step(GAS)
    runner.start_trials([9])
    inputs = (
        "previous_action",
        "previous_reward",
        "attempt_start",
        "trial_start",
        "elapsed",
        "scores",
    )
    assert [getattr(runner, name)[0] for name in inputs] == [0, 0, True, True, 0, 1]


def test_the_last_tick_before_a_respawn_counts_and_nothing_after_it():
    runner = started(Toy(1, life=3))
    outcome = runner.step(GAS)
    assert runner.scores[0] == outcome.x[0] == pytest.approx(1.3)
    assert runner.previous_reward[0] == pytest.approx(1.2 * (1 + 0.9995 + 0.9995**2))
    assert (outcome.failed[0], runner.attempt_start[0], runner.trial_start[0]) == (
        True,
        True,
        False,
    )
    assert runner.obs[0, 0] == pytest.approx(0.01)
    runner.step(GAS)  # the record outlives the attempt, so these metres earn no bonus
    assert runner.previous_reward[0] == pytest.approx(1 + 0.9995 + 0.9995**2)


def test_an_ending_on_the_clocks_last_tick_is_no_failure():
    runner = started(Toy(1, trial_ticks=8, life=8))
    assert not runner.step(GAS).failed[0]
    assert (runner.trial_over[0], runner.attempts[0]) == (True, 1)


def test_scores_stop_at_800_metres():
    runner = started(Toy(1))
    runner.simulator.x[:] = 900
    runner.step(GAS)
    assert runner.scores[0] == 800


def test_one_slots_ending_cuts_every_hold_only_when_asked():
    for cut_holds, ticks in ((False, 8), (True, 3)):
        runner = started(Toy(2, life=np.array([3, 99])))
        runner.step(np.array([1, 1]), cut_holds)
        assert runner.ticks.tolist() == [ticks, ticks]
        assert runner.scores.tolist() == pytest.approx([1.3, 1 + 0.1 * ticks])


def test_a_rover_whose_position_turns_nan_respawns_and_keeps_its_record():
    runner = started(Toy(1))
    runner.step(GAS)
    runner.simulator.x[:] = np.nan
    outcome = runner.step(GAS)
    assert (outcome.failed[0], outcome.progress[0], runner.attempts[0]) == (True, 0, 2)
    assert runner.scores[0] == pytest.approx(1.8)


def test_the_runner_agrees_with_one_slot_stepped_by_hand():
    runner, simulator = started(EMBEDDED(1), world=11), EMBEDDED(1)
    slot = np.array([0])
    obs = simulator.reset(slot, np.array([11]), True)
    record, attempts, random = 1.0, 1, np.random.default_rng(0)
    for decision in range(1, 901):
        action = random.choice([1, 1, 1, 5, 10, random.integers(19)])
        expected, ended = 0.0, False
        for tick in range(8):
            word = rules.MACROS[action] & ~(0b111111000000 if tick else 0)
            _, (reward,), flags = simulator.hold(np.array([[word]], "i4"), obs)
            if not ended:
                gain = max(0.0, 800 * float(obs[0, 0]) - record)
                expected, record = expected + 0.9995**tick * (reward[0] + 2 * gain), record + gain
                ended = flags.any()
        if ended and decision < 900:
            obs = simulator.reset(slot, np.array([worlds.attempt_seed(11, attempts)]), False)
            attempts += 1
        runner.step(np.array([action]))
        np.testing.assert_array_equal(runner.obs, obs)
        assert runner.previous_reward[0] == pytest.approx(expected, abs=1e-4)
        assert runner.elapsed[0] == pytest.approx(decision / 900)
        assert runner.attempt_start[0] == ended
    assert attempts > 1
    assert runner.trial_over[0]
    assert runner.scores[0] == pytest.approx(record)


def test_the_energy_judged_from_the_reward_is_what_the_battery_loses():
    runner = started(EMBEDDED(16))
    for word in [1] * 20 + [2048] + [4097] * 20:
        before = runner.simulator.rovers["battery"].copy()
        outcome = runner.step(np.full(16, rules.MACROS.index(word)))
        lost = before - runner.simulator.rovers["battery"]
        np.testing.assert_allclose(outcome.energy, lost, atol=1e-3)


def test_an_endings_penalty_is_not_taken_for_energy():
    assert started(Toy(1, life=3)).step(GAS).energy[0] == 0


class Recorded(Toy):
    """Plays back the recorded ticks."""

    def __init__(self, trial):
        super().__init__(1)
        self.spec = Spec()
        ran = np.arange(8) < trial["ticks_run"][:, None]
        last = np.arange(1, 9) == trial["ticks_run"][:, None]
        ending = last & np.append(trial["prev_done"][1:], 1).astype(bool)[:, None]
        self.ticks = zip(trial["tick_x"][ran], trial["tick_reward"][ran], ending[ran], strict=True)

    def reset(self, slots, seeds, trial_start):
        return 0

    def tick(self, words, obs):
        self.x[0], reward, ended = next(self.ticks)
        return reward, ended


def test_the_recorded_ticks_give_the_recorded_inputs_and_score(reference):
    trial = dict(np.load(reference / "trial.npz"))
    runner, energy = started(Recorded(trial)), []
    for index, action in enumerate(trial["action"]):
        assert runner.previous_reward[0] == pytest.approx(trial["prev_reward"][index], abs=1e-4)
        assert runner.elapsed[0] == pytest.approx(trial["elapsed"][index], abs=1e-6)
        assert runner.attempt_start[0] == trial["prev_done"][index]
        assert runner.previous_action[0] == trial["prev_action"][index]
        energy.append(runner.step(np.array([action]), cut_holds=True).energy[0])
    lost, lived = -75 * np.diff(trial["obs"][:, 6]), trial["prev_done"][1:] == 0
    np.testing.assert_allclose(np.array(energy[:-1])[lived], lost[lived], atol=0.005)
    assert runner.trial_over[0]
    assert runner.scores[0] == pytest.approx(trial["score"])


def test_scores_do_not_depend_on_the_batch_or_the_cores():
    chosen = worlds.draw(worlds.REPORT, 0, 64)
    score = partial(play, partial(PolicyDriver, lively_policy()), EMBEDDED)
    together = score(chosen, size=64)
    assert len(set(together)) > 32
    np.testing.assert_array_equal(score(chosen[1:2], size=1), together[1:2])
    np.testing.assert_array_equal(score(chosen[:6], size=3), together[:6])
    np.testing.assert_array_equal(score(chosen, size=32, cores=2), together)


def test_scoring_plays_the_argmax_not_a_sample():
    policy = lively_policy()
    policy.agent.actor.weight.data.zero_()
    policy.agent.actor.bias.data.zero_()[1] = 0.01
    holding_gas = play(lambda: lambda runner: np.ones(runner.slots, int), EMBEDDED, [1, 2])
    np.testing.assert_array_equal(
        play(partial(PolicyDriver, policy), EMBEDDED, [1, 2]), holding_gas
    )


def test_wiping_memory_changes_play_only_after_a_respawn():
    paths = []
    for forgetful in (False, True):
        runner = TrialRunner(EMBEDDED(8))
        steps = list(decisions(runner, PolicyDriver(lively_policy(), forgetful), range(8)))
        paths.append(np.array([outcome.x for outcome in steps]))
    respawned = np.cumsum([outcome.failed for outcome in steps], axis=0) > 0
    np.testing.assert_array_equal(paths[0][~respawned], paths[1][~respawned])
    assert (paths[0] != paths[1]).any()


def test_more_trials_extend_the_same_list_of_worlds():
    assert worlds.draw(worlds.REPORT, 1, 100)[:10] == worlds.draw(worlds.REPORT, 1, 10)


@pytest.mark.parametrize("threads", [False, True])
def test_combined_simulators_play_each_slot_as_its_own_simulator_would(threads):
    def final_obs(simulator, world):
        runner = started(simulator, world)
        for _ in range(600):
            runner.step(np.ones(runner.slots, int))
        assert runner.attempts.max() > 1
        return runner.obs

    invented = Courses("embedded", "invented").open
    both = final_obs(Combined([EMBEDDED(3), invented(4)], threads), 0)
    np.testing.assert_array_equal(both[:3], final_obs(EMBEDDED(3), 0))
    np.testing.assert_array_equal(both[3:], final_obs(invented(4), 3))


@pytest.mark.parametrize("reward", [np.nan, np.inf, -1e30])
def test_a_garbled_reward_counts_as_none_and_the_attempt_goes_on(reward):
    class Garbled(Toy):
        def tick(self, words, obs):
            return reward, super().tick(words, obs)[1]

    runner = started(Garbled(1))
    outcome = runner.step(GAS)
    assert (outcome.failed[0], outcome.energy[0]) == (False, 0)
    assert runner.previous_reward[0] == pytest.approx(2 * 0.8, rel=0.01)


@pytest.mark.parametrize(
    ("count", "students_t"), [(2, 12.706), (3, 4.303), (5, 2.776), (31, 2.042)]
)
def test_intervals_follow_students_t(count, students_t):
    estimate = Estimate.of(np.arange(count))
    assert estimate.error == pytest.approx(np.sqrt((count + 1) / 12))
    assert (estimate.interval[1] - estimate.mean) / estimate.error == pytest.approx(
        students_t, rel=0.01
    )
