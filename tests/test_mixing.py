"""Invented biomes join the contest's worlds only where that is safe."""

import os
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import EMBEDDED, Toy, make_job
from rover.training.mixing import may_mix, open_for_training

from rover.courses import Courses
from rover.sim import agreement
from rover.sim.core import EmbeddedSimulator
from rover.sim.splits import pool_of
from rover.trials import TrialRunner


def posing_as_the_contest(open_simulator, seconds=600):
    return make_job(open_simulator, seconds, simulator="contest", invented=0.4, segment=10)


def test_a_mixed_batch_plays_each_slot_as_its_own_simulator_would():
    def final_obs(simulator, worlds):
        runner = TrialRunner(simulator)
        for slot, world in enumerate(worlds):
            runner.start_trial(slot, world)
        for _ in range(600):
            runner.step(np.ones(runner.slots, int))
        return runner.obs

    mixed = final_obs(open_for_training(make_job(invented=0.4), 5), range(5))
    np.testing.assert_array_equal(mixed[:3], final_obs(EMBEDDED(3), range(3)))
    np.testing.assert_array_equal(
        mixed[3:], final_obs(Courses("embedded", "invented").open(2), [3, 4])
    )
    assert (mixed[3:] != final_obs(EMBEDDED(2), [3, 4])).any()


def test_no_unseen_biome_is_trained_on():
    assert not {one.grip for one in pool_of("unseen")} & {one.grip for one in pool_of("invented")}


def test_simulators_that_agree_are_mixed():
    assert may_mix(posing_as_the_contest(EMBEDDED))


def test_a_sensor_with_another_meaning_is_noticed():
    class Shifted(EmbeddedSimulator):
        def step(self, words, obs, *rest):
            super().step(words, obs, *rest)
            obs[:, 113] = obs[:, 112]

    assert "sensor 113" in agreement.disagreement(Shifted)


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        ("edition", "obs_dim is 4"),
        ("no numba", "does not run here"),
        ("crash", "crashed"),
        ("haste", "too short"),
    ],
)
def test_any_doubt_leaves_the_contests_simulator_alone_and_says_why(
    monkeypatch, caplog, trouble, reason
):
    job = posing_as_the_contest(Toy)
    if trouble == "no numba":
        monkeypatch.setitem(sys.modules, "rover.training.agreement", None)
    if trouble == "crash":
        monkeypatch.setattr(agreement, "disagreement", lambda _: os._exit(139))
    if trouble == "haste":
        job = replace(job, settings=replace(job.settings, seconds=20))
    assert not may_mix(job)
    assert reason in caplog.text
    assert isinstance(open_for_training(job.unmixed(), 8), Toy)
