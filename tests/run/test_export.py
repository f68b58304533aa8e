"""Which policy a run exports, and what it says and keeps of the others."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import QUICK, Lever, Toy, load_policy, make_job, metrics, work

from rover import weights
from rover.run import launch, measure, selection
from rover.run.checkpoint import Checkpoint
from rover.sim import custom
from rover.sim.biomes.known import KNOWN
from rover.sim.core import EmbeddedSimulator
from rover.training.envs import Simulators
from rover.trials.simulator import Spec

NOISE = np.tile([50.0, -50.0], 64)  # a standard error of 4.4


def refusal(mix=None, **gains):
    """For a candidate with these gains over an export that scores 200 m everywhere."""
    shares = measure.shares(mix or {}, "invented")
    rows = {split: np.zeros(128) + gains.get(split, 0) for split in shares}
    scores = {split: 200 + np.stack((gain, np.zeros(128))) for split, gain in rows.items()}
    return selection.refusal(shares, mix or {}, scores)


def test_a_policy_is_replaced_only_on_a_clear_gain():
    assert not refusal(train=NOISE + 5, invented=NOISE + 5)
    assert "+4.0 ± 4.4 m (train +4.0, invented +4.0)" in refusal(
        train=NOISE + 4, invented=NOISE + 4
    )
    assert "+0.0" in refusal()
    assert "could not be compared" in refusal(train=9, invented=np.nan)


def test_a_gain_elsewhere_counts_unless_it_costs_the_known_biomes_dearly():
    assert not refusal(train=-9, invented=5)
    assert refusal(train=9, invented=-5)
    assert "11 m under the best" in refusal(train=-11, invented=40)
    assert not refusal({"tar": 0.9}, train=-30, invented=-30, tar=86)
    assert refusal({"tar": 0.1}, train=-9, invented=-9, tar=60)


def test_the_loss_on_known_biomes_counts_from_the_best_so_far_through_resumes(
    tmp_path, monkeypatch
):
    """Each start's policy loses 6 m on known biomes to the one before, and gains 20 on new ones."""

    def play(judge, policies, worlds):
        age = np.array(
            [ages.setdefault(one.rms.mean.tobytes(), len(ages) + 1) for one in policies[::-1]]
        )
        age = np.repeat(age[::-1, None], len(worlds), 1)
        judge.shares = measure.shares({}, "invented")
        return {"train": 212 - 6 * age, "invented": 100 + 20 * age[:2]}

    monkeypatch.setattr(selection.Judge, "play", play)
    ages, checkpoint, replaced = {}, None, []
    for _ in range(2):
        checkpoint = work(job := make_job(tmp_path, resumed=checkpoint))
        replaced.append(job.status.replaced)
    assert replaced == [True, False]
    assert b"12 m under the best on known biomes, 206 m" in job.status.refusal


def test_a_mixed_pool_is_played_and_logged_at_each_comparison(tmp_path, monkeypatch):
    monkeypatch.setattr(custom, "POOLS", {"tar": [KNOWN[0]]})
    monkeypatch.setattr(EmbeddedSimulator, "spec", Spec(trial_ticks=160))
    job = make_job(tmp_path, EmbeddedSimulator, mix={"tar": 0.4}, ticks=640)
    work(replace(job, simulators=Simulators(EmbeddedSimulator.spec)))
    line = metrics(tmp_path)[-1]
    parts = [line[name] for name in ("argmax_score", "invented_score", "pool_score/tar")]
    assert line["overall_score"] == pytest.approx(np.dot(parts, [0.2, 0.4, 0.4]))


def test_a_run_that_leaves_the_export_unchanged_says_why_and_keeps_its_latest(tmp_path, caplog):
    launch.explain_export(first := make_job(tmp_path / "first", Lever, **QUICK))
    work(first)
    launch.explain_export(first)
    assert not caplog.text

    job = make_job(tmp_path, Lever, init=first.latest_path, ticks=20 * 640)
    given = job.policy_path.read_bytes()
    work(job)
    launch.explain_export(job)
    assert job.policy_path.read_bytes() == given
    assert f"unchanged by this run. The latest policy, {job.latest_path}, did not" in caplog.text
    assert "its gain is +0.0" in caplog.text
    latest = weights.load(job.latest_path, Toy(1).spec).arrays()["actor.weight"]
    averaged = Checkpoint.load(job.checkpoint_path).averaged["actor.weight"]
    assert np.array_equal(latest, averaged)
    assert not np.array_equal(latest, load_policy(tmp_path, 4, 3).arrays()["actor.weight"])


def test_the_platforms_folder_holds_no_other_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("rover.training.settings.PLATFORM_OUTPUT", output := tmp_path / "output")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    work(make_job(output))
    assert [path.name for path in output.glob("*.safetensors")] == ["policy.safetensors"]
