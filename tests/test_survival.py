"""Whatever happens to a run, it leaves a valid file and no process."""

import errno
import hashlib
import json
import os
import random
import shutil
import signal
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import (
    TRAIN,
    Toy,
    load_policy,
    make_job,
    metrics,
    run,
    session_of,
    training,
    wait_until,
)
from rover.training.launch import read_settings
from rover.training.supervisor import Crew, supervise
from rover.training.team import Team

import train
from rover.errors import RoverError
from rover.training import folder, supervisor
from rover.training.run.checkpoint import Checkpoint, checkpoint_path
from rover.training.settings import Settings

MISHAPS = ("SIGTERM", "SIGINT", "SIGKILL", "killed worker")


@pytest.mark.parametrize("seed", range(int(os.environ.get("ROVER_STOPS", 4))))
def test_a_run_stopped_at_a_random_moment_leaves_a_valid_file_and_no_process(tmp_path, seed):
    mishap, dice = MISHAPS[seed % len(MISHAPS)], random.Random(seed)
    with training(tmp_path, "--workers", 2, "--seconds", 60, "--seed", seed) as process:
        wait_until((tmp_path / "policy.safetensors").exists)
        time.sleep(dice.uniform(0, 5))
        if mishap == "killed worker":
            wait_until(lambda: len(process.children()) == 2)
            dice.choice(process.children()).kill()
            wait_until(lambda: "Restarting" in (tmp_path / "log").read_text())
            ticks = max((line["ticks"] for line in metrics(tmp_path)), default=0)
            wait_until(lambda: any(line["ticks"] > ticks for line in metrics(tmp_path)))
            process.terminate()
        elif mishap == "SIGINT":  # a terminal sends it to the whole group
            os.killpg(process.pid, signal.SIGINT)
        else:
            process.send_signal(getattr(signal, mishap))
        status = process.wait(30)
        wait_until(lambda: not session_of(process))
    load_policy(tmp_path)
    Checkpoint.load(checkpoint_path(tmp_path))
    if mishap != "SIGKILL":
        assert status == 0
        assert "best_score" in metrics(tmp_path)[-1]  # the final export


def supervised(tmp_path, work, crew, seconds=60.0):
    """The (device, team size) of every start that `work` was given."""
    job, starts = make_job(Toy, seconds, segment=10, output=tmp_path), tmp_path / "starts"
    job.export(job.exported)

    def noted(job, team):
        if team.leads:
            with starts.open("a") as file:
                print(job.device, team.size, file=file)
        team.gather(0)
        work(job, team, len(starts.read_text().splitlines()))

    supervise(noted, job, crew, job.deadline)
    return starts.read_text().splitlines()


def test_a_gpu_error_moves_training_to_the_cpu(tmp_path):
    def work(job, team, start):
        if job.device != "cpu":
            raise RuntimeError("CUDA error")

    assert supervised(tmp_path, work, Crew("cuda", 2)) == ["cuda 1", "cpu 2"]


def test_workers_that_cannot_meet_give_way_to_one_process(tmp_path, monkeypatch):
    monkeypatch.setattr("socket.if_indextoname", lambda _: "no-such-interface")
    assert supervised(tmp_path, lambda *_: None, Crew("cpu", 3)) == ["cpu 1"]


def test_a_hung_worker_is_replaced_and_repeated_failures_shrink_the_team(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "SILENCE_SECONDS", 0.5)

    def work(job, team, start):
        if start < 3:
            job.pulse.ticks += 1
            job.pulse.beat()
            os.kill(os.getpid(), signal.SIGSTOP)

    assert supervised(tmp_path, work, Crew("cpu", 2)) == ["cpu 2", "cpu 2", "cpu 1"]


def test_workers_that_ignore_the_deadline_are_killed(tmp_path):
    def work(job, team, start):
        while True:
            job.pulse.beat()

    assert supervised(tmp_path, work, Crew("cpu", 1), seconds=1.0) == ["cpu 1"]
    load_policy(tmp_path, 4, 3)


def test_training_that_can_never_start_is_an_error_with_a_valid_file(tmp_path):
    with pytest.raises(RoverError, match="training cannot start"):
        supervised(tmp_path, lambda *_: 1 / 0, Crew("cpu", 1))
    load_policy(tmp_path, 4, 3)


def test_nan_weights_send_training_back_to_the_last_checkpoint(tmp_path):
    def work(job, team, start):
        collect = train.collect

        def poison(worker):
            if start == 1 and checkpoint_path(tmp_path).exists():
                worker.learner.agent.gru.bias_hh.data[0] = np.nan
            job.pulse.stop = start == 2
            collect(worker)

        train.collect = poison  # in the forked worker alone
        (tmp_path / f"ticks-{start}").write_text(str(job.checkpoint.ticks))
        train.train(job, team)

    assert len(supervised(tmp_path, work, Crew("cpu", 1))) == 2
    restarted_at = int((tmp_path / "ticks-2").read_text())
    assert 0 < restarted_at < Checkpoint.load(checkpoint_path(tmp_path)).ticks
    load_policy(tmp_path, 4, 3)


def test_a_full_disk_is_reported_and_training_goes_on(tmp_path, monkeypatch, caplog):
    job = make_job(Toy, 2.0, segment=10, output=tmp_path)
    job.exported.agent.actor.bias.data[0] = 9  # stands still, so any candidate beats it
    job.export(job.exported)
    before = job.policy_path.read_bytes()

    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", refuse)
    train.train(job, Team())
    assert job.policy_path.read_bytes() == before
    assert job.pulse.unsaved
    assert caplog.text.count("policy.safetensors: [Errno 28] No space left") == 1


def test_metrics_hold_the_diagnostics_and_count_up(finished_run):
    lines = metrics(finished_run)
    wanted = {"score", "attempts", "entropy", "kl", "clip_fraction", "explained_variance"}
    assert wanted | {"collect_seconds", "update_seconds", "simulator"} <= lines[0].keys()
    for name in ("ticks", "seconds"):
        assert [line[name] for line in lines] == sorted(line[name] for line in lines)


def test_a_new_run_keeps_the_earlier_ones_files(finished_run, tmp_path):
    shutil.copytree(finished_run, tmp_path, dirs_exist_ok=True)
    finished = run(TRAIN, "--seconds", 1, "--output", tmp_path, "--device", "cuda:9", "--slots", 8)
    for name in ("policy.safetensors", "checkpoint.safetensors", "metrics.jsonl"):
        assert (tmp_path / "earlier" / "1" / name).read_bytes() == (
            finished_run / name
        ).read_bytes()
    assert "Moved an earlier run" in finished.stderr
    load_policy(tmp_path)


def test_a_resumed_run_keeps_its_settings_optimiser_and_clock(finished_run, tmp_path):
    shutil.copytree(finished_run, tmp_path, dirs_exist_ok=True)
    before = Checkpoint.load(checkpoint_path(tmp_path))
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"seconds": 99, "ticks": 999999999999}\n{"seconds": 1')  # as a kill leaves it
    run(TRAIN, "--resume", "--seconds", 7, "--workers", 1, "--output", tmp_path, "--clip", 0.1)
    after = Checkpoint.load(checkpoint_path(tmp_path))
    assert after.settings == before.settings | {"clip": 0.1}
    assert after.budget == pytest.approx(before.seconds + 7)
    assert after.ticks > before.ticks
    assert after.state["optimiser.steps"] == after.ticks / (16 * 30 * 8) * 4
    ticks = [line["ticks"] for line in metrics(tmp_path)]
    assert (ticks, ticks[-1]) == (sorted(ticks), after.ticks)


def test_resume_defaults_to_the_budget_that_was_left(finished_run, tmp_path):
    finished = Checkpoint.load(checkpoint_path(finished_run))
    replace(finished, seconds=40.0, budget=100.0, finished=False).save(checkpoint_path(tmp_path))
    assert read_settings(["--resume", "--output", str(tmp_path)])[0].seconds == 60
    with pytest.raises(RoverError, match="has finished: give --seconds"):
        read_settings(["--resume", "--output", str(finished_run)])


def test_bad_checkpoints_are_refused_by_cause(finished_run, tmp_path):
    path, good = checkpoint_path(tmp_path), checkpoint_path(finished_run).read_bytes()
    newer = safetensors.numpy.save({}, {"format": "rover-checkpoint", "version": "3"})
    with pytest.raises(RoverError, match="no checkpoint"):
        Checkpoint.load(path)
    for content, cause in (
        (good[:-9], "cannot resume"),
        (good[:-1] + bytes([good[-1] ^ 1]), "corrupt"),
        ((finished_run / "policy.safetensors").read_bytes(), "not a checkpoint"),
        (newer, "version 3"),
        (bytes(17 * 2**20), "too large"),
    ):
        path.write_bytes(content)
        with pytest.raises(RoverError, match=cause):
            Checkpoint.load(path)


def test_a_version_2_checkpoint_keeps_its_layout(finished_run):
    """If this fails, stored checkpoints no longer open: raise VERSION and migrate them."""
    checkpoint = Checkpoint.load(checkpoint_path(finished_run))
    extra = checkpoint.state.keys() - load_policy(finished_run).arrays().keys()
    assert extra == {
        *(f"optimiser.{name}" for name in ("momentum", "square", "steps")),
        "value.mean",
        "value.spread",
        "rms.count",
    }
    saved = "seed simulator leave_out invented slots minibatches segment progress_pay "
    saved += "crash_cost crash_share gamma gae_lambda clip value_weight exploration "
    saved += "energy_price muon_rate adam_rate weight_decay"
    assert checkpoint.settings.keys() >= set(saved.split())


def test_a_version_1_checkpoint_resumes_with_the_reward_that_it_had(finished_run, tmp_path):
    now = Checkpoint.load(checkpoint_path(finished_run))
    settings = {name: value for name, value in now.settings.items() if name != "energy_price"}
    totals = {"seconds": now.seconds, "budget": now.budget, "ticks": now.ticks, "finished": True}
    text = json.dumps({"settings": settings | {"replay": 0.7, "final_gamma": 0.993}} | totals)
    tensors = b"".join(name.encode() + now.state[name].tobytes() for name in sorted(now.state))
    metadata = {"format": "rover-checkpoint", "version": "1", "run": text}
    metadata["sha256"] = hashlib.sha256(text.encode() + tensors).hexdigest()
    safetensors.numpy.save_file(now.state, checkpoint_path(tmp_path), metadata)
    np.testing.assert_equal(Checkpoint.load(checkpoint_path(tmp_path)).state, now.state)
    run(TRAIN, "--resume", "--seconds", 7, "--workers", 1, "--output", tmp_path)
    after = Checkpoint.load(checkpoint_path(tmp_path))
    assert after.settings == settings | {"energy_price": 0}
    assert after.ticks > now.ticks


def test_checkpoints_stay_out_of_the_platforms_output():
    assert not checkpoint_path(Path("/output")).is_relative_to("/output")


@pytest.mark.parametrize(
    "flags",
    [
        "--seconds 0",
        "--seconds nan",
        "--seconds inf",
        "--seed -1",
        "--workers 0",
        "--device tpu",
        "--gamma 1.5",
        "--slots 0",
        "--muon-rate nan",
    ],
)
def test_an_invalid_flag_is_named(flags):
    with pytest.raises(RoverError, match=flags.split()[0]):
        read_settings(flags.split())


def test_a_segment_must_divide_the_trial():
    with pytest.raises(RoverError, match=r"--segment \(32\) must divide a trial's 900"):
        make_job(segment=32)


def test_an_unusable_output_folder_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "LOCK_SECONDS", 0.1)
    (tmp_path / "file").touch()
    with pytest.raises(RoverError, match="it is a file"), folder.claimed(tmp_path / "file"):
        pass
    with (
        folder.claimed(tmp_path),
        pytest.raises(RoverError, match="another run"),
        folder.claimed(tmp_path),
    ):
        pass


def test_the_default_budget_fits_the_platforms_hour():
    assert Settings().seconds <= 3540
