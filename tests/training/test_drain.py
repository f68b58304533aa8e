"""The battery's drain as an input of training, and its way into a plain file."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import lively_policy, load_policy, make_job, work

from rover import rules, weights
from rover.run.checkpoint import Checkpoint
from rover.run.run import Run
from rover.sim.biome import Effect
from rover.sim.biomes.known import FIRM
from rover.sim.core import EmbeddedSimulator
from rover.training import drain
from rover.training.envs import Simulators
from rover.trials.runner import TrialRunner
from rover.trials.simulator import Spec
from rover.weights import Policy


@pytest.fixture(scope="module")
def obs():
    leaking = replace(FIRM, relief=(0, 0, 0, 0), on_body=(Effect(fixed_drain=2),))
    runner = TrialRunner(EmbeddedSimulator(1, only=leaking))
    runner.start_trials([1])
    return torch.tensor(
        np.vstack([runner.step(np.ones(1, int)) and +runner.obs for _ in range(40)])
    )


def encoded(arrays, obs, shown):
    policy, zero = Policy.of(arrays), torch.zeros(len(obs))
    sensors = policy.rms.normalize(obs)
    if shown:
        drain.show(sensors, obs)
    return policy.agent.encoder(policy.agent.encoder_input(sensors, zero, zero, zero, zero))


def test_it_is_the_hazards_drain_and_the_fuel(obs):
    np.testing.assert_allclose(drain.read(obs), 2.18225, atol=0.01)


def test_folding_and_unfolding_keep_what_the_network_computes(obs):
    policy = lively_policy()
    policy.rms.update(obs)
    trained = policy.arrays()
    folded = drain.fold(trained)
    again = drain.unfold(folded)
    for arrays, shown in ((folded, False), (again, True)):
        found = encoded(arrays, obs, shown)
        torch.testing.assert_close(found, encoded(trained, obs, True), atol=1e-4, rtol=0)
    assert not torch.allclose(encoded(trained, obs, False), found, atol=0.01)
    assert abs(again["encoder.0.weight"]).max() < 1 < abs(folded["encoder.0.weight"]).max()


def test_a_broken_sensors_statistics_cannot_block_the_export(tmp_path):
    policy = lively_policy()
    policy.rms.var[:] = policy.rms.mean[:] = rules.MAX_MAGNITUDE
    weights.export(tmp_path / rules.POLICY_NAME, Policy.of(drain.fold(policy.arrays())))
    load_policy(tmp_path)


def test_the_checkpoint_and_the_export_hold_the_trained_policy_as_a_plain_one(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(EmbeddedSimulator, "spec", Spec(trial_ticks=160))
    trained, state = [], Run._state
    monkeypatch.setattr(Run, "_state", lambda run: trained.append(state(run)) or state(run))
    job = make_job(tmp_path, EmbeddedSimulator, ticks=10 * 640)
    saved = work(replace(job, simulators=Simulators(job.simulators.spec, have_drain=True))).state
    assert trained[-1]["encoder.0.weight"][:, drain.SPARE].any()
    obs = torch.tensor(saved["rms.mean"]).float() + 1e-5 * torch.randn(8, 148)
    obs[:, drain.SPARE] = 0
    averaged = Checkpoint(trained[-1], {}).averaged
    for plain, own in (
        (saved, trained[-1]),
        (Checkpoint(saved, {}).averaged, averaged),
        (load_policy(tmp_path).arrays(), averaged),
    ):
        found = encoded(plain, obs, False)
        torch.testing.assert_close(found, encoded(own, obs, True), atol=1e-4, rtol=0)
