"""The designed splits, and what hazards read and act on. No failure prints a closed biome."""

import hashlib
from dataclasses import MISSING, fields, is_dataclass, replace
from enum import Enum

import numpy as np
import pytest
from helpers import TRAIN, metrics, run
from test_physics import Rig, start

from benchmarks import novel
from benchmarks.drivers import scripted
from rover.rules import Control
from rover.sim import biome, custom
from rover.sim.biome import Effect
from rover.sim.biomes.known import FIRM
from rover.sim.biomes.splits import FOLDS, pool_of, require_custom, training_pool, zones_crossed
from rover.sim.core import EmbeddedSimulator, Pools
from rover.sim.formula import EXTENDED, Signal
from rover.sim.physics.catalogue import pack
from rover.sim.physics.state import Ending
from rover.system.errors import RoverError
from rover.training.settings import Settings
from rover.trials.runner import TrialRunner
from rover.trials.scoring import decisions

HALVES = ("novel-open", "novel-closed")


def meaning(value):
    """Plain data that stays the same when signals, or fields with defaults, are added."""
    if is_dataclass(value):
        given = ((field, getattr(value, field.name)) for field in fields(value))
        return sorted(
            (field.name, meaning(part))
            for field, part in given
            if field.default is MISSING or part != field.default
        )
    if isinstance(value, tuple):
        return list(map(meaning, value))
    return value.name if isinstance(value, Enum) else value


@pytest.mark.parametrize(
    ("split", "digest", "score"),
    [
        ("screen", "2fa8ae4ac1331ea0", 86.2),
        ("novel-open", "ef279a9bf9f11a93", 92.0),
        ("novel-closed", "1e69e10d9a62f500", 88.1),
    ],
)
def test_each_designed_split_is_frozen(split, digest, score):
    found = hashlib.sha256(repr(meaning(pool_of(split))).encode()).hexdigest()[:16]
    assert found == digest
    # For changes to the physics. Rounding differs between processors, and moves single trials.
    played = novel.play(lambda: scripted("best"), pool_of(split), range(128)).scores.mean()
    assert played == pytest.approx(score, rel=0.12)


def test_novel_is_its_two_halves_and_screen_repeats_no_hazard():
    whole = pool_of("novel") == pool_of("novel-open") + pool_of("novel-closed")
    assert whole
    biomes = pool_of("screen") + pool_of("novel")
    distinct, count = len({(one.on_body, one.on_wheels) for one in biomes}), len(biomes)
    assert distinct == count >= 124


@pytest.mark.parametrize("half", HALVES)
def test_most_of_each_half_works_by_what_no_known_or_unseen_biome_has(half):
    assert not pack(pool_of("train") + pool_of("unseen")).biomes["extended"].any()
    new = list(EXTENDED - {Signal.PLACE})  # which may only fade a hazard in
    count = 0
    for one in pool_of(half):
        rows = pack((one,)).rows
        count += np.isin([rows[part] for part in ("first", "second", "third", "target")], new).any()
    assert count > 6


@pytest.mark.parametrize("split", ["screen", "novel", "novel-closed", "unseen"])
def test_a_frozen_split_cannot_be_trained_on(split):
    with pytest.raises(RoverError, match="--mix takes the pools"):
        Settings(mix={split: 0.5}).validate()
    with pytest.raises(RoverError, match="never trained on"):
        training_pool(split)


@pytest.mark.parametrize("split", ["screen", "novel", *HALVES, "unseen"])
def test_a_frozen_hazard_cannot_be_trained_on_under_another_name(split, monkeypatch):
    copy = next(replace(one, name="Mine", grip=1) for one in pool_of(split) if one.on_body)
    monkeypatch.setitem(custom.POOLS, f"like {split}", [FIRM, copy])
    with pytest.raises(RoverError, match=r"'Mine' .* never trained on"):
        require_custom(f"like {split}")


def test_a_run_may_mix_in_the_open_half_and_is_told_what_that_costs(tmp_path):
    flags = ("--ticks", 1, "--slots", 16, "--workers", 1, "--output", tmp_path)
    log = run(TRAIN, "--mix", "novel-open", 0.5, *flags).stderr
    assert "scores there and on novel mean nothing" in log
    assert metrics(tmp_path)[-1]["pool_score/novel-open"] > 0


def test_the_other_splits_can_be_trained_on():
    for split in ("train", "invented", *(f"without-{fold}" for fold in FOLDS)):
        assert training_pool(split) == pool_of(split)


def reading(name, drive):
    """What a formula on the body reads on the tick after `drive`, and the rover before that."""
    rig = Rig(on_body=(Effect(fixed_drain=1e-3 * getattr(biome, name)),))
    plain = Rig()
    drive(rig), drive(plain)
    before = rig.rover.copy()
    word = before["word"]
    return 1e3 * (rig.hold(word).rover["cost"] - plain.hold(word).rover["cost"]), before


def hurry(rig):
    rig.hold(Control.GAS, 100).hold(Control.GAS | Control.SHIFT_UP)
    rig.hold(Control.GAS | Control.NOSE_UP, 10)


@pytest.mark.parametrize(
    ("name", "drive", "expected"),
    [
        ("throttle", lambda rig: rig.hold(Control.GAS | Control.REVERSE), -1),
        ("brake", lambda rig: rig.hold(Control.BRAKE), 1),
        ("brake", hurry, 0),
        ("tilt", lambda rig: rig.hold(Control.NOSE_DOWN), -1),
        ("tilt", hurry, 1),
        ("gear", hurry, 2),
        ("front_drive", lambda rig: rig.hold(Control.DRIVE_MODE), 1),
        ("heater", lambda rig: rig.hold(Control.HEATER), 1),
        ("scanning", lambda rig: rig.hold(Control.LIDAR), 1),
        ("aloft", lambda rig: rig.lift(5).hold(0, 30), 0.5),
        ("dwell", lambda rig: rig.hold(0, 40), 2),
        ("slope", lambda rig: np.copyto(rig.world["heights"], 0.025 * np.arange(-4, 4092)), 0.1),
        ("place", hurry, lambda rover: rover["x"]),
        ("climb", hurry, lambda rover: rover["vy"]),
        ("revs", hurry, lambda rover: rover["rpm"] / 9000),
        ("slip", hurry, lambda rover: rover["rear"]["slip"] / 2),
        ("load", hurry, lambda rover: (rover["front"]["load"] + rover["rear"]["load"]) / 2),
        *(
            (name, hurry, lambda rover, name=name: rover[name])
            for name in ("surge", "pitch", "pitch_rate", "temperature", "battery")
        ),
    ],
)
def test_formulas_read_the_rover(name, drive, expected):
    found, rover = reading(name, drive)
    assert found == pytest.approx(expected(rover) if callable(expected) else expected, rel=0.01)


@pytest.mark.parametrize(
    ("effect", "direction"),
    [
        (Effect(grip=-1), 0),
        (Effect(grip=-5), 0),
        (Effect(thrust=-1), 0),
        (Effect(thrust=-2), -1),
        (Effect(grip=-0.5 * (1 - biome.axle)), 0),  # the rear wheel drives
        (Effect(grip=-0.5 * (1 + biome.axle)), 1),
    ],
)
def test_hazards_change_a_wheels_grip_and_thrust(effect, direction):
    moved = Rig(on_wheels=(effect,)).hold(Control.GAS, 60).rover["x"] - 1
    assert np.sign(np.trunc(moved / 0.3)) == direction


def test_lost_thrust_leaves_the_brakes_and_lost_grip_does_not():
    speeds = []
    for effect in (Effect(thrust=-biome.brake), Effect(grip=-biome.brake)):
        rig = Rig(on_wheels=(effect,)).hold(Control.GAS, 200)
        speeds.append(rig.hold(Control.BRAKE, 60).rover["vx"])
    assert speeds == pytest.approx([0, 2 * 0.99**60], abs=0.1)


def test_hazards_heat_and_stall_the_engine():
    heated = Rig(settle=60, on_body=(Effect(heat=10, stall=biome.temperature - 35),))
    gain = heated.rover["temperature"] - Rig(settle=60).rover["temperature"]
    assert gain == pytest.approx(10, abs=0.1)
    assert heated.rover["running"]
    assert not heated.hold(0, 60).rover["running"]


def test_buildup_fills_to_one_and_starts_empty_in_each_zone():
    filling = replace(FIRM, on_body=(Effect(build=0.5, heat=biome.buildup + biome.dwell),))
    simulator = EmbeddedSimulator(1, Pools([filling]))
    obs, rover, zones = start(simulator, 1), simulator.rovers[0], simulator.worlds[0]["zones"]
    for zone in (1, 2):
        signals = simulator.pools.catalogue.signals
        rover["x"], rover["y"], found = zones["start"][zone] + 10, 500, []
        for ticks in (61, 90):
            simulator.hold(np.zeros((ticks, 1), np.int32), obs)
            found.append(signals[[Signal.BUILDUP, Signal.DWELL, Signal.PLACE]])
        np.testing.assert_allclose(found, [(0.49, 0.98, 10), (1, 2.48, 10)], rtol=0.05)


@pytest.fixture
def brief(monkeypatch):
    for name, value in {"ENTRIES": 4, "ROUNDS": 2, "SCRIPTS": 12, "BRANCHES": 32}.items():
        monkeypatch.setattr(novel, name, value)


def test_the_benchmark_tells_a_fair_biome_from_a_deadly_one(brief):
    deadly = replace(FIRM, on_body=(Effect(fixed_drain=20),))
    assert not np.concatenate(novel.fairness(deadly, cases=2)).any()
    for paces in novel.fairness(FIRM, cases=2):
        assert np.median(paces) > 1.5
    shares = novel.check_fairness((deadly, FIRM))
    assert shares[0] == 0 < shares[1]


def test_the_share_of_zones_crossed_agrees_with_following_each_attempt():
    simulator = EmbeddedSimulator(32, Pools(pool_of("train")))
    runner, zones = TrialRunner(simulator), simulator.worlds["zones"]
    crossed, entered, flat = np.zeros((3, 32), int)
    for outcome in decisions(runner, scripted("best"), range(32)):
        for slot in np.flatnonzero(runner.attempt_start | runner.trial_over):
            ends = zones["end"][slot]
            passed = sum(end <= outcome.x[slot] for index, end in enumerate(ends) if index % 3)
            crossed[slot] += passed
            flat[slot] |= simulator.last_endings[slot] == Ending.BATTERY
            in_hazard = ends.searchsorted(outcome.x[slot]) % 3 > 0
            entered[slot] += passed + (outcome.failed[slot] and in_hazard)
    assert 0 < crossed.sum() < entered.sum()
    found = np.array(zones_crossed(zones))
    assert flat.sum() < 16  # a flat battery may count against an earlier zone
    np.testing.assert_array_equal(found[:, flat == 0], np.array((crossed, entered))[:, flat == 0])
    played = novel.play(lambda: scripted("best"), pool_of("train"), range(32))
    assert played.crossed == found[0].sum() / found[1].sum()


def test_the_benchmark_lists_hidden_biomes_only_when_asked(monkeypatch, capsys, policy_file):
    monkeypatch.setattr(novel, "fairness", lambda *_, cases: (np.array([0, 2.0]), np.array([3.0])))
    monkeypatch.setattr(novel, "play", lambda *_: novel.Played(np.ones(2), np.ones(2, bool), 0.25))
    novel.main((policy_file,), cores=1)
    printed = capsys.readouterr().out
    assert "Rime fog" in printed
    assert "Closed" not in printed
    assert printed.count("12 of 24 at 2.0 m/s") == 2
    assert printed.count("25.0% of hazard zones crossed") == 6
    novel.main(splits=("screen",), cores=1)
    assert capsys.readouterr().out.count("a script crosses") == 1
    novel.main(halves=("closed",), cores=1, reveal_closed=True)
    assert "Closed 12" in capsys.readouterr().out
