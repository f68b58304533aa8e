"""The embedded simulator against recordings and scores from the contest's."""

import json
from functools import partial

import numpy as np
import pytest
from helpers import EMBEDDED
from test_physics import Rig

from benchmarks.drivers import scripted
from rover import weights, worlds
from rover.scoring import PolicyDriver, play
from rover.sim.biomes import KNOWN
from rover.sim.core import EmbeddedSimulator
from rover.sim.drivers import SCRIPTS
from rover.training.agreement import profile

WORLDS = worlds.draw(worlds.REPORT, 0, 512)
SMOOTH = ("idle", "upshifts", "awd", "brake")
# These sit at first gear's top speed, where thrust chatters and rounding errors grow.
CHATTERING = ("gas_first", "front_drive", "stall_restart", "panel", "heater", "lidar", "tilt")


def assert_agrees(scores, mean, sd, trials):
    error = np.sqrt(scores.var() / len(scores) + sd**2 / trials)
    assert abs(scores.mean() - mean) <= max(0.05 * mean, 3 * error)


@pytest.mark.parametrize("name", SMOOTH + CHATTERING)
def test_flat_ground_runs_match_the_recordings(reference, name):
    flat = np.load(reference / "flat.npz")
    rig = Rig(settle=1, **{key: float(flat[key]) for key in ("ambient", "transfer", "solar")})
    rig.simulator.reset_at(0, 1, True, rig.obs)
    obs, rewards = [rig.obs.copy()], []
    for word in flat[f"{name}_controls"]:
        rewards.append(rig.hold(word).reward)
        obs.append(rig.obs.copy())
    error = np.array(obs) - flat[f"{name}_obs"]
    assert 800 * np.abs(error[:, 0]).max() < 0.005
    np.testing.assert_allclose(rewards, flat[f"{name}_rewards"], atol=2e-4)
    tolerance = np.full(148, 1e-4 if name in SMOOTH else 0.003)
    if name in CHATTERING:
        tolerance[[9, 12]], tolerance[125:128], tolerance[132:134] = 0.3, 0.05, 0.02
    assert (np.abs(error).max(axis=0) <= tolerance).all()
    assert np.abs(error.mean(axis=0)).max() < 0.003


@pytest.mark.parametrize("name", SCRIPTS)
def test_scripted_drivers_score_as_in_the_contest(reference, name):
    expected = json.loads((reference / "drivers.json").read_text())[name]
    scores = play(partial(scripted, name), EMBEDDED, WORLDS)
    assert_agrees(scores, expected["mean"], expected["sd"], expected["trials"])


@pytest.mark.parametrize("biome", KNOWN, ids=lambda biome: biome.name)
def test_each_biome_alone_scores_as_in_the_contest(reference, biome):
    expected = json.loads((reference / "biomes.json").read_text())[biome.name]["best"]
    scores = play(partial(scripted, "best"), partial(EmbeddedSimulator, only=biome), WORLDS[:48])
    assert_agrees(scores, expected["mean"], expected["sd"], 64)


def test_the_reference_policy_scores_as_in_the_contest(reference):
    policy = weights.load(reference / "policy.safetensors", 148, 19)
    assert_agrees(play(partial(PolicyDriver, policy), EMBEDDED, WORLDS), 222, 88, 4096)


def test_sensor_means_are_within_a_tenth_of_a_deviation(reference):
    expected = json.loads((reference / "sensors.json").read_text())
    means = profile(EMBEDDED(512), seed=0).sensor_means
    assert (np.abs(means - expected["mean"]) <= 0.1 * np.array(expected["sd"])).all()
