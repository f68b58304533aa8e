"""The embedded simulator against recordings and scores from the contest's.

The tests that take `reference` need the whole recordings. The others hold a few of their figures.
"""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from helpers import EMBEDDED
from test_physics import Rig

from benchmarks.drivers import scripted
from rover import rules, weights
from rover.run.checks.agreement import profile
from rover.sim.biomes.known import FIRM, KNOWN
from rover.sim.core import EmbeddedSimulator, Pools
from rover.sim.drivers import SCRIPTS
from rover.sim.gpu.device import DeviceSimulator
from rover.sim.physics.sensors import Sensor
from rover.trials import worlds
from rover.trials.scoring import PolicyDriver, play

WORLDS = worlds.draw(worlds.REPORT, 0, 512)
SMOOTH = ("idle", "upshifts", "awd", "brake")
# These sit at first gear's top speed, where thrust chatters and rounding errors grow.
CHATTERING = ("gas_first", "front_drive", "stall_restart", "panel", "heater", "lidar", "tilt")
CLIMATE = {"ambient": -62.22037, "transfer": 0.9120366, "solar": 1.2526755}  # of the recordings


def assert_agrees(scores, mean, sd, trials):
    error = np.sqrt(scores.var() / len(scores) + sd**2 / trials)
    assert abs(scores.mean() - mean) <= max(0.05 * mean, 3 * error)


@pytest.mark.parametrize(
    ("decisions", "x", "battery", "temperature"),
    [
        ({0: 10, 13: 2, 1: 8, 5: 55}, 44.998, 56.876, 13.775),  # both wheels, up to eighth gear
        ({0: 10, 1: 8, 5: 57}, 18.969, 58.338, 11.974),  # the rear wheel, up to a stall
        ({0: 10, 15: 30, 16: 35}, 9.184, 57.849, 31.828),  # the heater
    ],
)
def test_flat_ground_runs_end_where_the_contests_do(decisions, x, battery, temperature):
    rig = Rig(settle=0, **CLIMATE)
    for macro in np.repeat(list(decisions), list(decisions.values())):
        rig.hold(rules.MACROS[macro]).hold(rules.MACROS[macro] & ~rules.ONE_SHOT, 7)
    found = rig.obs[[Sensor.X, Sensor.BATTERY, Sensor.TEMPERATURE]] * (800, 75, 120)
    assert found == pytest.approx((x, battery, temperature), abs=0.005)


@pytest.mark.parametrize(("name", "mean", "sd"), [("gas", 77.9, 47.9), ("best", 170.1, 81.1)])
def test_two_scripts_score_as_they_did_in_1024_of_the_contests_trials(name, mean, sd):
    assert_agrees(play(partial(scripted, name), EMBEDDED, WORLDS), mean, sd, 1024)


@pytest.mark.parametrize("name", SMOOTH + CHATTERING)
def test_flat_ground_runs_match_the_recordings(reference, name):
    assert_matches_the_recording(np.load(reference / "flat.npz"), name, "cpu")


def assert_matches_the_recording(flat, name, device):
    level = Pools(only=replace(FIRM, relief=(0, 0, 0, 0), **CLIMATE))
    simulator, slot = DeviceSimulator(1, level, device), np.zeros(1, int)
    latest, rewards = simulator.reset(slot, slot, True), []
    obs = [latest[0].tolist()]
    for word in torch.tensor(flat[f"{name}_controls"].astype(int), device=device):
        rewards.append(simulator.hold(word.view(1, 1), latest).rewards.item())
        obs.append(latest[0].tolist())
    error = np.array(obs) - flat[f"{name}_obs"]
    assert 800 * np.abs(error[:, 0]).max() < 0.005
    np.testing.assert_allclose(rewards, flat[f"{name}_rewards"], atol=2e-4)
    tolerance = np.full(148, 1e-4 if name in SMOOTH else 0.003)
    if name in CHATTERING:
        tolerance[[9, 12]], tolerance[125:128], tolerance[132:134] = 0.3, 0.05, 0.02
    assert (np.abs(error).max(axis=0) <= tolerance).all()
    assert np.abs(error.mean(axis=0)).max() < 0.003


@pytest.mark.parametrize("name", sorted(SCRIPTS.keys() - {"gas", "best"}))
@pytest.mark.slow
def test_scripted_drivers_score_as_in_the_contest(reference, name):
    expected = json.loads((reference / "drivers.json").read_text())[name]
    scores = play(partial(scripted, name), EMBEDDED, WORLDS)
    assert_agrees(scores, expected["mean"], expected["sd"], expected["trials"])


@pytest.mark.parametrize("biome", KNOWN, ids=lambda biome: biome.name)
@pytest.mark.slow
def test_each_biome_alone_scores_as_in_the_contest(reference, biome):
    expected = json.loads((reference / "biomes.json").read_text())[biome.name]["best"]
    scores = play(partial(scripted, "best"), partial(EmbeddedSimulator, only=biome), WORLDS[:48])
    assert_agrees(scores, expected["mean"], expected["sd"], 64)


def test_the_reference_policy_scores_as_in_the_contest(reference):
    policy = weights.load(reference / "policy.safetensors", EMBEDDED(1).spec)
    assert_agrees(play(partial(PolicyDriver, policy), EMBEDDED, WORLDS), 222, 88, 4096)


def test_sensor_means_are_within_a_tenth_of_a_deviation(reference):
    expected = json.loads((reference / "sensors.json").read_text())
    means = profile(EMBEDDED(512), seed=0).sensor_means
    assert (np.abs(means - expected["mean"]) <= 0.1 * np.array(expected["sd"])).all()
