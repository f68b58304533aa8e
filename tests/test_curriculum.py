"""The stream of invented biomes, and which of them training spends its trials on."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from rover.sim import compose
from rover.sim.biome import Effect
from rover.sim.biomes import FIRM
from rover.sim.catalogue import pack
from rover.sim.core import EmbeddedSimulator, Pools
from rover.sim.device import DeviceSimulator
from rover.sim.drivers import SCRIPTS
from rover.sim.formula import Signal
from rover.sim.splits import pool_of, training_pool
from rover.training import curriculum
from rover.trials import TrialRunner


def drive(simulator, decisions, worlds=None):
    runner = TrialRunner(simulator)
    runner.start_trials(range(runner.slots) if worlds is None else worlds)
    for _ in range(decisions):
        runner.step(runner.array(SCRIPTS["best"](runner.numpy(runner.obs))))
    return runner


def test_invented_hazards_read_and_act_on_everything_and_none_is_a_frozen_splits():
    biomes = list(itertools.islice(compose.stream(12), 1000))
    rows = pack(biomes).rows
    used = {int(one) for name in ("first", "second", "third", "target") for one in rows[name]}
    assert [signal.name for signal in Signal if signal not in used] == ["VELOCITY"]
    frozen = {effect for one in pool_of("unseen") for effect in one.on_body}
    assert frozen.isdisjoint(effect for one in biomes for effect in one.on_body)
    assert training_pool("invented")


def test_no_invented_biome_breaks_the_physics():
    runner = drive(EmbeddedSimulator(256, pool_of("invented")), 250)
    assert np.isfinite(runner.obs).all()
    assert runner.record.max() < 300


@pytest.mark.parametrize("kind", [EmbeddedSimulator, lambda *given: DeviceSimulator(*given, "cpu")])
def test_a_biome_put_in_during_a_run_plays_as_one_that_was_there_from_the_start(kind):
    first, later = pool_of("invented")[:12], pool_of("invented")[12:17]
    pools = Pools(room=12)
    pools.shares[0] = 0
    pools.put(0, first)
    simulator = kind(16, pools)
    pools.put(3, later)
    expected = drive(EmbeddedSimulator(16, first[:3] + later + first[8:]), 300)
    np.testing.assert_array_equal(drive(simulator, 300).obs, expected.obs)


@pytest.fixture
def small(monkeypatch):
    for name, value in {"ROOM": 60, "FIRST": 30}.items():
        monkeypatch.setattr(curriculum, name, value)


def test_trials_go_to_biomes_that_are_sometimes_passed(small, monkeypatch):
    kinds = [replace(FIRM, on_body=(Effect(fixed_drain=drain),)) for drain in (0, 2.5, 99)]
    monkeypatch.setattr(compose, "stream", lambda _: itertools.cycle(kinds))
    monkeypatch.setattr(curriculum, "TRIALS_PER_BIOME", 10**9)
    course = curriculum.Curriculum(["train", "invented"], 200, np.random.default_rng(0))
    course.share_out({"invented": 1})
    drive(course.simulator, 450)
    course.end_trials(np.arange(200))
    pools = course.simulator.pools
    trivial, hard, deadly = np.bincount((pools.members[-60:] - pools.first_place) % 3, minlength=3)
    assert hard > trivial > 2 * deadly


def test_new_biomes_keep_coming_and_none_is_replaced_under_a_trial(small, monkeypatch):
    monkeypatch.setattr(curriculum, "TRIALS_PER_BIOME", 4)
    course = curriculum.Curriculum(["train", "invented"], 40, np.random.default_rng(0))
    course.share_out({"invented": 1})
    simulator, replaced = course.simulator, []
    simulator.pools.on_change = lambda biomes, *_: replaced.extend(range(biomes.start, biomes.stop))
    simulator.reset(np.arange(40), np.arange(40), True)
    for segment in range(100):
        due, before = np.arange(segment % 10, 40, 10), len(replaced)
        course.end_trials(due)
        assert set(simulator.worlds["zones"]["biome"].flat).isdisjoint(replaced[before:])
        simulator.reset(due, 1000 * segment + due, True)
    assert (len(replaced), len(set(replaced))) == (100, 60)
