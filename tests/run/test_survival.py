"""Whatever happens to a run, it leaves a trained, valid file and no process, or says why not."""

import os
import random
import signal
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import psutil
import pytest
import torch
from helpers import (
    PATIENCE,
    QUICK,
    ROOT,
    TRAIN,
    Lever,
    Toy,
    load_policy,
    make_job,
    metrics,
    on_platform,
    run,
    session_of,
    training,
    wait_until,
    work,
)

import train
from rover import weights
from rover.run import launch, supervisor
from rover.run.checkpoint import Checkpoint, Kept
from rover.run.supervisor import plans, supervise
from rover.system import files
from rover.system.errors import RoverError
from rover.system.processes import heartbeat, isolated, parallel_map, start
from rover.training import distributed
from rover.trials.restarting import SimulatorFailure

HOWS = ("raise", "hang", "abort")
MISHAPS = [
    *(f"{site}:{how}:2" for site in ("import", "open", "reset", "step") for how in HOWS),
    *(f"export:{how}:inf" for how in HOWS),
    *(f"{site}:{how}" for site in ("sensor", "reward") for how in ("nan:inf", "inf:9", "1e9:1")),
    *("disk::inf", "nan::1", "SIGTERM", "SIGINT", "SIGHUP", "SIGKILL"),
    *("killed worker", "frozen worker", "killed simulator"),
]
random.Random(0).shuffle(MISHAPS)
# A little fewer than a run makes at each site.
CALLS = {"import": 6, "open": 6, "reset": 900, "export": 2, "disk": 6, "nan": 900}
CALLS |= dict.fromkeys(("step", "sensor", "reward"), 9000)
QUICK_FLAGS = ("--adam-rate", 0.01, "--gamma", 0.5, "--segment", 10, "--minibatches", 1)


def is_trained(folder):
    """On the stand-in, that means holding the nose down."""
    policy, zero = load_policy(folder), torch.zeros(1)
    obs = policy.rms.normalize(policy.rms.mean[None])
    logits, *_ = policy.agent.step(obs, zero, zero, zero, zero, zero, policy.agent.initial(1))
    return (train.rules.MACROS[logits.argmax()] & 33) == 33


@pytest.mark.parametrize("seed", range(int(os.environ.get("ROVER_STOPS", 1))))
def test_a_mishap_at_a_random_moment_leaves_a_trained_file_and_no_process(tmp_path, seed):
    mishap, dice, output = MISHAPS[seed % len(MISHAPS)], random.Random(seed), tmp_path / "output"
    env = on_platform("brief") | {"ROVER_PLATFORM_OUTPUT": str(output), "TMPDIR": str(tmp_path)}
    env["PYTHONPATH"] += f":{ROOT}"
    if ":" in mishap:
        moment = dice.randrange(CALLS[mishap.partition(":")[0]])
        env |= {"STAND_IN_MISHAP": f"{mishap}:{moment}", "STAND_IN_TALLY": str(tmp_path / "tally")}
    flags = ("--workers", 2, "--ticks", 2e5, "--seconds", 110, "--seed", seed, *QUICK_FLAGS)
    with training(output, *flags, script=ROOT / "tests/faulty_train.py", env=env) as process:
        if ":" not in mishap:
            wait_until(lambda: any(line["ticks"] > 3e4 for line in metrics(output)))
            time.sleep(dice.uniform(0, 0.5))
            worker = dice.choice(process.children())
        if mishap == "SIGKILL":  # which can only leave what has been exported
            wait_until(lambda: is_trained(output))
        if mishap.startswith("SIG"):  # a terminal sends its signals to the whole group
            (os.kill if mishap in ("SIGTERM", "SIGKILL") else os.killpg)(
                process.pid, getattr(signal, mishap)
            )
        elif ":" not in mishap:
            victim = worker.children()[0] if mishap == "killed simulator" else worker
            victim.suspend() if mishap == "frozen worker" else victim.kill()
        status = process.wait(PATIENCE)
        wait_until(lambda: not session_of(process))
    assert is_trained(output), (output / "log").read_text()
    assert status == 0 or mishap == "SIGKILL"
    assert ":" not in mishap or "x" in (tmp_path / "tally").read_text()  # it did strike


def test_a_pause_and_a_closed_log_cost_nothing_more(tmp_path):
    """The pause outlasts the limits on silence, shortened here, and on the simulator's answers."""
    script = "import train; from rover.run import supervisor; "
    script += "supervisor.SILENCE_SECONDS = 2; train.main()"
    flags = ("--workers", 2, "--slots", 16, "--seconds", 100, "--output", tmp_path, *QUICK_FLAGS)
    process = psutil.Popen(
        list(map(str, (sys.executable, "-c", script, *flags))),
        cwd=ROOT, env=os.environ | on_platform("brief"), start_new_session=True,
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    )  # fmt: skip
    try:
        process.stdout.close()
        wait_until(lambda: metrics(tmp_path))
        os.killpg(process.pid, signal.SIGSTOP)
        everyone, lines = process.children(recursive=True), len(metrics(tmp_path))
        time.sleep(2.5)
        os.killpg(process.pid, signal.SIGCONT)
        wait_until(lambda: len(metrics(tmp_path)) > lines + 1)
        assert len(everyone) == 4
        assert all(one.is_running() for one in everyone)
        process.terminate()
        assert process.wait(PATIENCE) == 0
    finally:
        for stray in session_of(process):
            stray.kill()


def supervised(tmp_path, task, device="cpu", cores=1, mixed=False, on_gpu=False, **settings):
    """The plan of every start that `task` was given."""
    job, starts = make_job(tmp_path, **settings), tmp_path / "starts"

    def noted(job):
        if distributed.rank() == 0:
            with starts.open("a") as file:
                print(job.device, distributed.world_size(), job.simulators, file=file)
        distributed.gather(torch.zeros(1))
        return task(job)

    choices = plans(device, cores, replace(job.simulators, embedded=mixed, on_gpu=on_gpu), True)
    with patch.object(supervisor, "DRAIN_SECONDS", 0):
        supervise(noted, job, choices)
    return starts.read_text().splitlines()


@pytest.mark.parametrize(
    ("broken", "last"),
    [
        (lambda job: job.device == "cuda", "cpu 2 contest and embedded"),
        (lambda job: job.simulators.embedded, "cuda 1 contest"),
        (lambda job: job.restarts == 0, "cuda 1 contest and embedded"),
    ],
    ids=["the GPU", "numba", "a passing fault"],
)
def test_losing_one_optional_part_never_costs_another(tmp_path, broken, last):
    def task(job):
        assert not broken(job)

    assert supervised(tmp_path, task, "cuda", 2, mixed=True)[-1] == last


def test_a_failing_gpu_simulator_gives_way_to_the_cores_and_then_the_gpu_does(tmp_path):
    def task(job):
        assert job.device == "cpu"

    starts = supervised(tmp_path, task, "cuda", 2, mixed=True, on_gpu=True)
    assert list(dict.fromkeys(starts)) == [
        "cuda 1 contest and embedded (on the GPU)",
        "cuda 1 contest and embedded",
        "cuda 1 contest",
        "cpu 2 contest and embedded",
    ]


def test_a_failing_simulator_is_tried_again_and_costs_no_other_part(tmp_path):
    def task(job):
        if job.restarts < 5:
            raise SimulatorFailure("it failed")

    assert supervised(tmp_path, task, "cuda", 2) == 6 * ["cuda 1 contest"]


def test_on_the_platform_the_embedded_simulator_outlasts_the_contests(tmp_path, monkeypatch):
    def task(job):
        if job.simulators.open_contest:
            raise SimulatorFailure("it failed")

    monkeypatch.setattr("rover.training.settings.PLATFORM_OUTPUT", tmp_path)
    assert supervised(tmp_path, task, mixed=True)[-1] == "cpu 1 embedded"


def test_workers_that_cannot_meet_give_way_to_one_process(tmp_path, monkeypatch):
    monkeypatch.setattr("socket.if_indextoname", lambda _: "no-such-interface")
    assert supervised(tmp_path, lambda _: None, cores=3) == ["cpu 1 contest"]


@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL], ids=["hangs", "dies"])
def test_when_one_worker_fails_and_the_rest_wait_all_start_again(tmp_path, monkeypatch, fate):
    monkeypatch.setattr(supervisor, "SILENCE_SECONDS", 0.5)

    def task(job):
        if job.restarts == 0:
            job.status.steady_since = time.monotonic()
            if distributed.rank() == 1:
                os.kill(os.getpid(), fate)
            time.sleep(99)

    assert supervised(tmp_path, task, cores=2) == 2 * ["cpu 2 contest"]
    assert not psutil.Process().children()


def test_workers_that_ignore_the_deadline_are_killed(tmp_path):
    def task(job):
        while True:
            heartbeat.beat()

    assert supervised(tmp_path, task, seconds=1.0, ticks=None) == ["cpu 1 contest"]
    load_policy(tmp_path, 4, 3)


def test_at_home_a_mistake_in_the_code_ends_the_run_and_is_shown(tmp_path, caplog):
    with pytest.raises(RoverError, match=r"cannot go on.*ZeroDivisionError"):
        supervised(tmp_path, lambda _: 1 / 0)
    assert "1 / 0" in caplog.text
    load_policy(tmp_path, 4, 3)


def test_nan_weights_send_training_back_to_the_last_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr("rover.run.run.CHECKPOINT_SECONDS", 0)
    collect = train.collect

    def task(job):
        def poison(envs, agent, *rest):
            if job.restarts == 0 and rest[-1] > 0.5:
                agent.gru.bias_hh.data[0] = np.nan
            return collect(envs, agent, *rest)

        train.collect = poison  # in the forked worker alone
        (tmp_path / "started at").write_text(str(job.start.ticks))
        launch.work(train.train, job)

    assert len(supervised(tmp_path, task)) == 2
    assert (tmp_path / "started at").read_text() == str(6 * 640)
    assert Checkpoint.load(tmp_path / "checkpoint.safetensors").state["optimiser.steps"] == 20


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        (lambda: 1 / 0, "raised ZeroDivisionError"),
        (sys.exit, "raised SystemExit"),
        (partial(os._exit, 3), "ended with status 3"),
        (partial(signal.raise_signal, signal.SIGKILL), "ended by a signal"),
        (partial(time.sleep, 99), "no answer"),
    ],
)
def test_however_a_child_fails_the_parent_gets_a_message(task, cause):
    with pytest.raises(RoverError, match=cause):
        isolated(task, 1.0)
    if cause != "no answer":
        with pytest.raises(RoverError, match=f"a helper failed.*{cause}"):
            list(parallel_map(lambda _: task(), [1, 2], 2))
    assert not psutil.Process().children()


def test_a_child_dies_with_its_parent():
    def start_grandchild():
        kept.append(start(partial(time.sleep, 99)))
        return psutil.Process().children()[0].pid

    def is_gone():
        try:
            return psutil.Process(grandchild).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    kept = []
    grandchild = isolated(start_grandchild, 9)
    wait_until(is_gone)


def test_a_resumed_run_that_gets_worse_keeps_the_good_policy(tmp_path, monkeypatch):
    checkpoint = work(make_job(tmp_path, Lever, **QUICK))
    good, reward = (tmp_path / "policy.safetensors").read_bytes(), train.training_reward
    monkeypatch.setattr(
        train, "training_reward", lambda *given: {"loss": -sum(reward(*given).values())}
    )
    work(job := make_job(tmp_path, Lever, checkpoint, **QUICK | {"ticks": 2e5, "exploration": 0.1}))
    assert metrics(tmp_path)[-1]["argmax_score"] < metrics(tmp_path)[-1]["best_score"] - 1
    assert job.policy_path.read_bytes() == good


def test_an_earlier_runs_policy_stays_until_a_proven_one_replaces_it(tmp_path):
    work(make_job(tmp_path, Lever, **QUICK))
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}
    job = make_job(tmp_path, Lever, adam_rate=1e-6, muon_rate=0)
    assert {name: (tmp_path / name).read_bytes() for name in files} == files
    with pytest.raises(RoverError, match=r"never got to train.*an earlier run's policy"):
        launch.require_success(job)
    work(job)
    assert {name: (tmp_path / "earlier/1" / name).read_bytes() for name in files} == files
    assert job.policy_path.read_bytes() == files["policy.safetensors"]
    with pytest.raises(RoverError, match=r"learned nothing.*an earlier run's policy"):
        launch.require_success(job)
    work(job := make_job(tmp_path, Lever, seed=5, **QUICK))
    launch.require_success(job)
    assert job.policy_path.read_bytes() != files["policy.safetensors"]
    assert (tmp_path / "earlier/1/policy.safetensors").read_bytes() == files["policy.safetensors"]


def test_a_run_that_learned_nothing_fails_at_home_and_a_trained_file_passes_on_the_platform(
    tmp_path, monkeypatch
):
    work(frozen := make_job(tmp_path / "frozen", Lever, adam_rate=0, muon_rate=0))
    work(feeble := make_job(tmp_path / "feeble", Lever, adam_rate=1e-6, muon_rate=0))
    launch.require_success(feeble)  # too short to be judged
    monkeypatch.setattr(launch, "TICKS_TO_LEARN", 6400)
    for job, holds in ((frozen, "is untrained"), (feeble, "is no better than")):
        with pytest.raises(RoverError, match=f"learned nothing in 6,400 ticks.*{holds}"):
            launch.require_success(job)
    monkeypatch.setattr("rover.training.settings.PLATFORM_OUTPUT", tmp_path / "feeble")
    launch.require_success(feeble)


def test_a_start_that_eats_the_budget_says_so_in_the_last_line(tmp_path):
    env = {"NUMBA_CACHE_DIR": str(tmp_path / "cold")}
    finished = run(
        TRAIN, "--seconds", 3, "--workers", 1, "--output", tmp_path, env=env, check=False
    )
    assert finished.returncode == 1
    assert "learned nothing: it never got to train" in finished.stderr.splitlines()[-1]
    load_policy(tmp_path)


def test_a_last_comparison_that_runs_out_of_time_still_leaves_trained_weights(tmp_path):
    class Dawdling(Lever):
        def hold(self, words, obs):
            job.status.deadline = job.status.deadline if self.slots < 256 else time.monotonic()
            return super().hold(words, obs)

    checkpoint = work(job := make_job(tmp_path, Dawdling))
    assert metrics(tmp_path)[-1]["argmax_score"] is None
    exported = load_policy(tmp_path, 4, 3).arrays()
    np.testing.assert_array_equal(exported["actor.weight"], checkpoint.averaged["actor.weight"])


def test_a_nearly_full_disk_holds_the_policy_and_not_the_checkpoint(tmp_path, limit_disk, caplog):
    job = make_job(tmp_path, Lever, **QUICK)
    size = job.policy_path.stat().st_size
    limit_disk(tmp_path, 4.5 * size)  # room for a policy and a checkpoint, but not a second policy
    launch.work(train.train, job)
    launch.require_success(job)
    assert job.status.kept == Kept.PROVEN
    assert weights.load(job.policy_path, Toy(1).spec).rms.var[0] != 1


def test_a_policy_that_cannot_be_written_is_an_error_and_training_goes_on(
    tmp_path, monkeypatch, caplog
):
    def refuse(*_):
        raise PermissionError("read-only")

    job = make_job(tmp_path, Lever, **QUICK)
    monkeypatch.setattr("pathlib.Path.write_bytes", refuse)
    launch.work(train.train, job)
    assert job.status.ticks == QUICK["ticks"]
    assert caplog.text.count("policy.safetensors: read-only") == 1
    with pytest.raises(RoverError, match="could not be written"):
        launch.require_success(job)


def test_an_unusable_output_folder_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LOCK_SECONDS", 0.1)
    (tmp_path / "file").touch()
    with pytest.raises(RoverError, match="it is a file"), files.claimed(tmp_path / "file"):
        pass
    with (
        files.claimed(tmp_path),
        pytest.raises(RoverError, match="another run"),
        files.claimed(tmp_path),
    ):
        pass
