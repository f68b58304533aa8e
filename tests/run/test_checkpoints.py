"""The files of a run, and going on from them."""

import hashlib
import json
import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from helpers import QUICK, TRAIN, Lever, load_policy, make_job, metrics, run, work
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import train
from rover import weights
from rover.run.checkpoint import Checkpoint, checkpoint_path
from rover.run.launch import read_settings, require_success
from rover.run.logger import read_metrics
from rover.run.run import Run
from rover.system.errors import RoverError

# As releases 0.1.0 to 0.3.0 stored them.
OLD_SETTINGS = {
    "seed": 3, "simulator": "embedded", "leave_out": None, "invented": 0.4, "slots": 8,
    "minibatches": None, "segment": 10, "progress_pay": 0.5, "crash_cost": 15.0,
    "crash_share": 0.5, "gamma": 0.9, "gae_lambda": 0.8, "clip": 0.2, "value_weight": 2.0,
    "exploration": 0.01, "muon_rate": 0.015, "adam_rate": 0.003, "weight_decay": 0.05,
}  # fmt: skip
ADDED = {1: {"replay": 0.7, "final_gamma": 0.993}, 2: {"energy_price": 0.25}}
ADDED[3] = ADDED[2]


def test_metrics_hold_the_diagnostics_and_count_up(finished_run):
    lines = metrics(finished_run)
    wanted = {"score", "attempts", "entropy", "kl", "clip_fraction", "explained_variance"}
    wanted |= {"value_loss", "skipped_steps", "collect_seconds", "update_seconds", "simulator"}
    assert wanted <= lines[0].keys()
    assert {"argmax_score", "best_score", "export_seconds"} <= lines[-1].keys()
    for name in ("ticks", "seconds"):
        assert [line[name] for line in lines] == sorted(line[name] for line in lines)


def test_whatever_is_logged_reaches_both_records_and_a_resume_voids_both(tmp_path, monkeypatch):
    monkeypatch.setattr("rover.run.logger.LINE_SECONDS", 0)
    advance = Run.advance

    def logging(run, *given):
        run.log(**{"count": 1, "self": 2, "ticks": -1, "a/b": np.nan})
        run.log(**{"a/b": 3})
        advance(run, *given)

    monkeypatch.setattr(Run, "advance", logging)
    early = work(make_job(tmp_path, ticks=2 * 640))
    work(make_job(tmp_path, resumed=early))
    time.sleep(1)  # files of events are ordered by the second
    work(make_job(tmp_path, resumed=early, ticks=640, gamma=0.5))
    lines = [line for line in metrics(tmp_path) if "count" in line]
    assert [(line["ticks"], line["a/b"]) for line in lines] == [(640, 3), (1280, 3), (1920, 3)]
    events = EventAccumulator(str(tmp_path / "tensorboard"), {"tensors": 0}).Reload()
    for name in ("count", "self", "a/b", "entropy", "gradient_norm", "reward"):
        curve = [(one.step, make_ndarray(one.tensor_proto)) for one in events.Tensors(name)]
        np.testing.assert_allclose(curve, [(line["ticks"], line[name]) for line in lines], 1e-6)
    text = make_ndarray(events.Tensors("settings/text_summary")[-1].tensor_proto)[0]
    assert b"    gamma = 0.5" in text


def test_damaged_lines_of_metrics_are_left_out(tmp_path):
    lines = [b'{"seconds": 1, "ticks": 2, "score": "x", "kl": NaN}', b'{"ticks": 3}', b"[]", b"7"]
    (path := tmp_path / "metrics").write_bytes(b"\n".join([*lines, b"\0\xff", b"[" * 9999]))
    assert read_metrics(path) == [{"seconds": 1, "ticks": 2, "score": None, "kl": None}]


def test_a_resumed_run_keeps_its_settings_optimiser_and_clock(finished_run, tmp_path):
    output = shutil.copytree(finished_run, tmp_path / os.fsdecode(b"caf\xe9 \xd1\x8f"))
    before = Checkpoint.load(checkpoint_path(output))
    with (output / "metrics.jsonl").open("a") as file:
        file.write('{"seconds": 99, "ticks": 999999999999}\n{"seconds": 1')  # as a kill leaves it
    run(TRAIN, "--resume", "--ticks", 3840, "--workers", 1, "--output", output, "--clip", 0.1)
    after = Checkpoint.load(checkpoint_path(output))
    assert after.settings == before.settings | {"clip": 0.1}
    assert after.ticks == after.tick_budget == before.ticks + 3840
    assert after.seconds > before.seconds
    assert after.state["optimiser.steps"] == before.state["optimiser.steps"] + 2
    ticks = [line["ticks"] for line in metrics(output)]
    assert (ticks, ticks[-1]) == (sorted(ticks), after.ticks)


def test_resume_defaults_to_the_budget_that_was_left(finished_run, tmp_path):
    def budget(flags="", **saved):
        replace(finished, finished=False, **saved).save(checkpoint_path(tmp_path))
        settings, _ = read_settings(["--resume", "--output", str(tmp_path), *flags.split()])
        return settings.seconds, settings.ticks

    finished = replace(Checkpoint.load(checkpoint_path(finished_run)), seconds=40.0, ticks=300)
    assert budget(budget=100.0, tick_budget=None) == (60, None)
    assert budget(budget=None, tick_budget=1000) == (np.inf, 700)
    assert budget("--seconds 5", budget=None, tick_budget=1000) == (5, None)
    with pytest.raises(RoverError, match="has finished: give --seconds"):
        read_settings(["--resume", "--output", str(finished_run)])


@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, 1000), os.unlink])
def test_a_damaged_policy_is_written_again_from_the_checkpoint(tmp_path, damage):
    checkpoint = work(job := make_job(tmp_path, Lever, **QUICK))
    good = job.policy_path.read_bytes()
    damage(job.policy_path)
    job = make_job(tmp_path, Lever, checkpoint)
    assert job.policy_path.read_bytes() == good
    work(job)
    require_success(job)


def test_bad_checkpoints_are_refused_by_cause(finished_run, tmp_path):
    path, good = checkpoint_path(tmp_path), checkpoint_path(finished_run).read_bytes()
    newer = safetensors.numpy.save({}, {"format": "rover-checkpoint", "version": "5"})
    with pytest.raises(RoverError, match="no checkpoint"):
        Checkpoint.load(path)
    for content, cause in (
        (good[:-9], "cannot resume"),
        (good[:-1] + bytes([good[-1] ^ 1]), "corrupt"),
        ((finished_run / "policy.safetensors").read_bytes(), "not a checkpoint"),
        (newer, "version 5"),
        (bytes(65 * 2**20), "too large"),
    ):
        path.write_bytes(content)
        with pytest.raises(RoverError, match=cause):
            Checkpoint.load(path)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_an_earlier_releases_checkpoint_resumes_whole(tmp_path, version):
    first, random = make_job(tmp_path / "first").best.arrays(), np.random.default_rng(0)
    count = sum(array.size for name, array in first.items() if not name.startswith("rms"))
    matrices = 128 * 10 + 2 * 384 * 128
    state = first | {
        "rms.mean": np.arange(4.0), "rms.var": np.full(4, 2.0), "rms.count": np.array(512.0),
        "optimiser.momentum": 1e-3 * random.random(count, "f4"),
        "optimiser.square": 1e-3 * random.random(count - matrices, "f4"),
        "optimiser.steps": np.array(70, "f4"),
        "value.mean": np.array(5, "f4"), "value.spread": np.array(3, "f4"),
    }  # fmt: skip
    totals = {"seconds": 9.0, "budget": 20.0, "ticks": 640, "finished": False}
    if version == 3:
        state["value.std"], totals["kept"] = state.pop("value.spread"), 3
    text = json.dumps({"settings": OLD_SETTINGS | ADDED[version]} | totals)
    tensors = b"".join(name.encode() + state[name].tobytes() for name in sorted(state))
    metadata = {"format": "rover-checkpoint", "version": str(version), "run": text}
    metadata["sha256"] = hashlib.sha256(text.encode() + tensors).hexdigest()
    safetensors.numpy.save_file(state, checkpoint_path(tmp_path), metadata)

    settings, resumed = read_settings(["--resume", "--output", str(tmp_path)])
    assert {name: getattr(settings, name) for name in OLD_SETTINGS} == OLD_SETTINGS
    assert (settings.seconds, settings.energy_price) == (11, 0.25 * (version > 1))
    state = {name.replace("spread", "std"): array for name, array in state.items()}
    state |= {f"average.{name}": first[name] for name in first if not name.startswith("rms")}
    np.testing.assert_equal(resumed.state, state)
    after = work(make_job(tmp_path, resumed=resumed, ticks=640))
    assert (after.ticks, after.state["optimiser.steps"], after.state["rms.count"]) == (
        1280,
        72,
        520,
    )
    assert after.state.keys() == state.keys()  # if not, raise VERSION and migrate
    load_policy(tmp_path, 4, 3)


def test_a_run_branches_into_a_network_with_a_new_head_and_back(tmp_path, monkeypatch):
    def with_head(*given):
        agent, rms = first_network(*given)
        critic = agent.critic
        del agent.critic
        agent.foresight, agent.critic = torch.nn.Linear(128, 2), critic  # not last, nor in the loss
        return agent, rms

    first_network, start = train.first_network, work(make_job(tmp_path / "start"))
    plain = work(make_job(tmp_path / "plain", resumed=start))
    with monkeypatch.context() as edited:
        edited.setattr(train, "first_network", with_head)
        branch = work(make_job(tmp_path / "branch", resumed=start))
    assert branch.state["average.foresight.weight"].shape == (2, 128)
    for name in ("actor.weight", "critic.weight", "gru.weight_hh"):
        np.testing.assert_allclose(branch.state[name], plain.state[name], atol=1e-4)
    back = work(make_job(tmp_path / "back", resumed=branch))
    assert back.state["optimiser.steps"] == 60
    assert "foresight.weight" not in back.state


def test_a_checkpoint_of_another_edition_is_refused(finished_run, tmp_path):
    with pytest.raises(RoverError, match=r"does not fit the contest simulator.*\(128, 170\)"):
        make_job(tmp_path, resumed=Checkpoint.load(checkpoint_path(finished_run)))


def test_checkpoints_stay_out_of_the_platforms_output():
    assert not checkpoint_path(Path("/output")).is_relative_to("/output")


def test_init_starts_from_a_file_and_keeps_its_normaliser_and_its_score(tmp_path):
    work(make_job(tmp_path / "first", Lever, **QUICK))
    first = load_policy(tmp_path / "first", 4, 3).arrays()
    job = make_job(tmp_path / "second", Lever, init=tmp_path / "first", seed=9, ticks=40 * 640)
    np.testing.assert_equal(load_policy(tmp_path / "second", 4, 3).arrays(), first)
    state = work(job).state
    np.testing.assert_array_equal(state["rms.var"], first["rms.var"])
    assert 0 < np.abs(state["gru.weight_hh"] - first["gru.weight_hh"]).max() < 0.05
    scores = [metrics(tmp_path / name)[-1]["argmax_score"] for name in ("first", "second")]
    assert scores[1] >= scores[0] > 2
    require_success(job)


def test_init_fits_a_critic_of_any_scale_before_it_touches_the_policy(tmp_path, monkeypatch):
    work(make_job(tmp_path, Lever, **QUICK))
    policy = load_policy(tmp_path, 4, 3)
    policy.agent.critic.weight.data *= -100
    weights.export(tmp_path / "odd", policy)
    monkeypatch.setattr(train.warm_up, "SHARE", 1.0)
    state = work(make_job(tmp_path, Lever, ticks=30 * 640, init=tmp_path / "odd", gamma=0.5)).state
    for name, array in policy.arrays().items():
        assert np.array_equal(state[name], array) != name.startswith("critic"), name
    assert metrics(tmp_path)[0]["explained_variance"] < 0.5
    assert np.abs(state["critic.weight"]).max() < 0.2 * policy.agent.critic.weight.abs().max()


@pytest.mark.parametrize(("rollouts", "warm_ups"), [(2, 1), (25, 3), (400, 30)])
def test_the_warm_up_is_a_share_of_the_budget(tmp_path, rollouts, warm_ups):
    first = make_job(tmp_path / "first").policy_path
    run, counted = Run(make_job(tmp_path, init=first, ticks=rollouts * 640)), 0
    run._save = lambda: None
    while run.warming_up:
        run.advance(640, np.zeros(0), np.zeros(0))
        counted += 1
    assert counted == warm_ups


def test_init_refuses_what_is_no_policy_and_touches_nothing(finished_run, tmp_path):
    with pytest.raises(RoverError, match="not a valid rover-gru-v1 file"):
        make_job(tmp_path, init=checkpoint_path(finished_run))
    assert not list(tmp_path.iterdir())
