"""Which worlds a run plays, and when the embedded simulator may join the contest's."""

import os
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import EMBEDDED, QUICK, Lever, Toy, load_policy, make_job, toy_settings, work

from rover.run.checkpoint import Kept
from rover.run.checks import agreement, probes
from rover.sim.biomes.known import KNOWN
from rover.sim.biomes.splits import pool_of
from rover.sim.core import EmbeddedSimulator
from rover.system.shortfalls import shortfalls
from rover.training import drain
from rover.training.envs import Envs, Simulators
from rover.training.settings import Settings
from rover.trials import worlds
from rover.trials.simulator import Spec


def biomes_met(simulator):
    """The biomes between the anchors, for each slot. None stands for an invented one."""
    names = {at: one for at, one in enumerate(simulator.biomes) if "Invented" not in one.name}
    return [set(map(names.get, row[1::3])) for row in simulator.worlds["zones"]["biome"]]


def open_envs(simulators, progress=0.0, **settings):
    return Envs(simulators, 400, 1, toy_settings(**settings), np.random.default_rng(0), progress)


def test_training_plays_known_and_invented_biomes_in_their_shares_and_no_others():
    met = biomes_met(open_envs(Simulators(Spec()), leave_out="fold-a").simulator)
    known = set(KNOWN) - set(pool_of("fold-a"))
    assert all(one <= known or one == {None} for one in met)
    assert np.mean([one == {None} for one in met]) == pytest.approx(Settings.invented, abs=0.06)


def test_the_contests_simulator_takes_the_known_biomes_share_of_the_slots(monkeypatch):
    def curriculum(settings, progress):
        return {"train": 0.75 - 0.5 * progress, "invented": 0.25 + 0.5 * progress}

    monkeypatch.setattr(Settings, "world_mix", curriculum)
    for progress, invented in ((0, 100), (1, 300)):
        contest, ours = open_envs(Simulators(Spec(), EMBEDDED), progress).simulator._parts
        assert (contest.slots, ours.slots) == (100, 300)
        met = [not one <= set(KNOWN) for one in biomes_met(ours)]
        assert sum(met) == pytest.approx(invented, abs=20)


def test_training_selection_and_reports_never_share_a_world(tmp_path):
    played = {8: set(), 256: set()}  # by the number of slots

    class Watched(Toy):
        def reset(self, slots, seeds, trial_start):
            played[self.slots] |= set(seeds.tolist() * trial_start)
            return super().reset(slots, seeds, trial_start)

    work(make_job(tmp_path, Watched))
    trained, selected = played.values()
    assert len(selected) == 128
    assert max(worlds.draw(worlds.REPORT, 2026, 10_000)) < min(selected)
    assert max(selected) < min(trained)


def joined(open_contest, seconds=600):
    alone = Simulators(open_contest(1).spec, open_contest, embedded=False)
    return probes.add_embedded(alone, Settings(seconds=seconds), lambda: False)


def shifted(count):
    class Shifted(EmbeddedSimulator):
        def hold(self, words, obs):
            hold = super().hold(words, obs)
            obs[:, 14 : 14 + count], obs[:, 124] = 1, np.nan
            return hold

    return Shifted


def test_a_few_sensors_with_another_meaning_are_hidden_and_mixing_goes_on():
    found = joined(shifted(2))
    assert (found.embedded, found.hidden_sensors) == (True, (14, 15, 124))


def distorted(factors):
    class Distorted(EmbeddedSimulator):
        def hold(self, words, obs):
            hold = super().hold(words, obs)
            obs[:, list(factors)] *= np.float32(list(factors.values()))
            return hold

    return Distorted


@pytest.mark.parametrize(
    ("factors", "hidden"),
    [
        ({}, ()),
        ({3: -1, 125: 10, 126: 10}, (3, 125, 126)),
        ({drain.REWARD: 1.05}, (drain.SPARE,)),
    ],
    ids=["alike", "a sign and two scales", "the drain"],
)
def test_sensors_with_the_right_mean_can_still_differ(factors, hidden):
    assert agreement.differing_sensors(distorted(factors)) == hidden


def test_many_sensors_with_another_meaning_are_a_disagreement():
    with pytest.raises(agreement.Disagreement, match=r"sensors \[14, 15"):
        agreement.differing_sensors(shifted(9))


def test_a_hidden_sensor_reaches_neither_training_nor_the_file(tmp_path):
    job = make_job(tmp_path, Lever, **QUICK)
    hiding = replace(job, simulators=replace(job.simulators, hidden_sensors=(1,)))
    assert work(hiding).proven
    weight = load_policy(tmp_path, 4, 3).agent.encoder[0].weight
    assert weight[:, 2].any()
    assert torch.equal(weight[:, 1], torch.zeros(128))
    assert not work(hiding).state["encoder.0.weight"][:, 1].any()


def test_mixing_ends_when_the_policys_score_does_not_carry_over(tmp_path, monkeypatch, caplog):
    class Short(EmbeddedSimulator):
        spec = Spec(trial_ticks=160)

    class Boastful(Short):
        def hold(self, words, obs):
            hold = super().hold(words, obs)
            return hold._replace(x=2 * hold.x)

    monkeypatch.setattr(EmbeddedSimulator, "spec", Short.spec)
    monkeypatch.setattr("rover.run.budget.NOMINAL_TICKS_PER_SECOND", 200)
    for contest, disagrees in ((Short, False), (Boastful, True)):
        job = make_job(tmp_path / contest.__name__, contest)
        job.status.kept = Kept.PROVEN  # only such a policy is evidence
        checkpoint = work(replace(job, simulators=replace(job.simulators, embedded=True)))
        assert (checkpoint.ticks, checkpoint.finished) == (6400, True)
        assert ("invented biomes" in str(shortfalls)) == disagrees
    assert caplog.text.count("contest's simulator alone: the policy scores") == 1


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        ("edition", "obs_dim is 4"),
        ("no numba", "needs numba"),
        ("crash", "ended with status 139"),
        ("haste", "too short"),
    ],
)
def test_any_other_doubt_leaves_the_contests_simulator_alone_and_says_why(
    monkeypatch, caplog, trouble, reason
):
    if trouble == "no numba":
        monkeypatch.setitem(sys.modules, "rover.sim.core", None)
    if trouble == "crash":
        monkeypatch.setattr(agreement, "differing_sensors", lambda _: os._exit(139))
    found = joined(Toy, 20 if trouble == "haste" else 600)
    assert reason in caplog.text
    assert isinstance(open_envs(found).simulator, Toy)
