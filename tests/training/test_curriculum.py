"""The invented biomes, and which of them training spends its trials on."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from rover.sim import compose
from rover.sim.biome import Effect, place
from rover.sim.biomes.known import FIRM
from rover.sim.biomes.splits import pool_of, training_pool
from rover.sim.core import EmbeddedSimulator, Pools
from rover.sim.drivers import SCRIPTS
from rover.sim.formula import Signal, above
from rover.sim.physics.catalogue import pack
from rover.training import curriculum
from rover.trials.runner import TrialRunner


def drive(simulator, decisions):
    runner = TrialRunner(simulator)
    runner.start_trials(range(runner.slots))
    for _ in range(decisions):
        runner.step(SCRIPTS["best"](runner.obs))
    return runner


def test_invented_hazards_read_and_act_on_nearly_everything_and_none_is_a_frozen_splits():
    biomes = list(itertools.islice(compose.stream(12), 1000))
    rows = pack(biomes).rows
    used = {int(one) for name in ("first", "second", "third", "target") for one in rows[name]}
    assert {signal.name for signal in Signal if signal not in used} == {"VELOCITY", "BATTERY"}
    frozen = {effect for one in pool_of("unseen") for effect in one.on_body}
    assert frozen.isdisjoint(effect for one in biomes for effect in one.on_body)
    assert training_pool("invented")


def test_no_invented_biome_breaks_the_physics():
    runner = drive(EmbeddedSimulator(256, Pools(pool_of("invented"))), 250)
    assert np.isfinite(runner.obs).all()
    assert runner.record.max() < 300


def taught(monkeypatch, *effects):
    """A curriculum of ten biomes of each of `effects`, after a trial of the script in each slot."""
    kinds = tuple(replace(FIRM, on_body=(effect,)) for effect in effects)
    monkeypatch.setattr(curriculum, "repertoire", lambda *_: kinds * 10)
    course = curriculum.Curriculum(["train", "invented"], 100, 0, np.random.default_rng(0))
    course.share_out({"invented": 1})
    drive(course.simulator, 900)
    logged = course.end_trials(np.arange(100))
    return course, course.pass_rates().reshape(10, -1).mean(0), logged


def test_a_wall_halfway_through_a_zone_is_never_passed_and_gets_few_trials(monkeypatch):
    walls = (Effect(twist=99 * above(place, at)) for at in (50, 25))  # zones have 30 to 70 m
    course, (trivial, hard, deadly), logged = taught(monkeypatch, Effect(), *walls)
    assert deadly < 0.1 < hard < 0.7 < trivial
    pools = course.simulator.pools
    trivial, hard, deadly = np.bincount((pools.members[-30:] - pools.members[11] - 1) % 3)
    assert hard > max(trivial, deadly)
    assert logged["endings_battery"] < 0.2 < logged["endings_rollover"]


def test_a_flat_battery_counts_against_the_zone_that_drained_it(monkeypatch):
    most = Effect(fixed_drain=40 * above(-place, -3))  # of the battery, in the first metres
    _, (mild, draining), logged = taught(monkeypatch, Effect(fixed_drain=0.3), most)
    assert draining < 0.4 < 0.7 < mild
    assert logged["endings_battery"] == pytest.approx(1.5, abs=1)
