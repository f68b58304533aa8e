"""Data-parallel training."""

import os
import socket
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from helpers import (
    PATIENCE,
    ROOT,
    Lever,
    Toy,
    load_policy,
    make_job,
    metrics,
    on_platform,
    run,
    training,
    wait_until,
)
from test_learning import Parts

import train
from rover.run import launch
from rover.run.checkpoint import Checkpoint, checkpoint_path
from rover.run.run import Run
from rover.run.supervisor import plans, supervise
from rover.system.processes import parallel_map
from rover.training import distributed
from rover.training.rollout import Rollout


def as_workers(task, size, folder):
    def share(rank):
        distributed.join_on_this_machine(rank, size, str(folder / "мои файлы"))
        return task(rank)

    return list(parallel_map(share, range(size), size))


def test_two_workers_make_the_same_update_as_one_process(tmp_path):
    whole = Parts(slots=16, minibatches=1)
    rollout, before = whole.collect(), Parts().agent.state_dict()
    rollout.advantages[:], rollout.returns[:] = rollout.rewards, rollout.values[1:] + 1

    def update_on_half(rank):
        half = Parts(slots=8, minibatches=1)
        half.rollout = Rollout(*(tensor.chunk(2, 1)[rank] for tensor in vars(rollout).values()))
        half.update()
        return half.agent.state_dict()

    shared, _ = as_workers(update_on_half, 2, tmp_path)
    whole.update()
    for name, alone in whole.agent.state_dict().items():
        assert (shared[name] - alone).norm() < 2e-3 * (alone - before[name]).norm(), name


def test_pooled_statistics_are_those_of_all_the_data(tmp_path):
    data = torch.randn(2, 3, 50) * torch.arange(1, 4)[:, None] + torch.arange(3)[:, None]
    for mean, std, rows in as_workers(
        lambda rank: distributed.pool(data[:, rank], data[:, rank]), 3, tmp_path
    ):
        assert mean == pytest.approx(data.mean((1, 2)).tolist())
        assert std == pytest.approx(data.std((1, 2), correction=0).tolist())
        assert torch.equal(rows, data.transpose(0, 1).flatten(0, 1))


def test_six_replicas_see_different_worlds_and_stay_identical(tmp_path):
    job = make_job(tmp_path, Lever, ticks=3 * 6 * 640)

    def task(rank):
        run = Run(job)
        train.train(job.settings, run)
        return run._state(), run.random.random()

    states, draws = zip(*as_workers(task, 6, tmp_path), strict=True)
    assert len(set(draws)) == 6
    assert states[0]["optimiser.steps"] == 6
    for state in states[1:]:
        np.testing.assert_equal(state, states[0])


def test_the_same_seed_ticks_and_workers_give_the_same_bytes_and_another_seed_does_not(tmp_path):
    def trained(name, seed, delay):
        class Slow(Toy):
            def hold(self, words, obs):
                time.sleep(delay)
                return super().hold(words, obs)

        job = make_job(tmp_path / name, Slow, seed=seed)
        supervise(partial(launch.work, train.train), job, plans("cpu", 2, job.simulators))
        return job.policy_path.read_bytes()

    assert trained("first", 1, 0) == trained("slower", 1, 0.003) != trained("other", 2, 0)


def test_workers_talk_over_loopback_and_barely_use_dev_shm(tmp_path):
    with training(tmp_path, "--workers", 2) as process:
        wait_until(lambda: metrics(tmp_path))
        workers = process.children()
        addresses = {link.laddr.ip for worker in workers for link in worker.net_connections()}
        assert len(workers) == 2
        assert addresses
        assert addresses <= {"127.0.0.1", "::1"}
        areas = [area for worker in workers for area in worker.memory_maps()]
        assert sum(area.size for area in areas if "/dev/shm" in area.path) < 2**20


CRASHING = """
import os, train
from rover.run import run
run.CHECKPOINT_SECONDS, collect = 0, train.collect
def crash_halfway(*given):
    print("progress", given[-1], flush=True)
    assert given[-1] < 0.5 or os.environ["TORCHELASTIC_RESTART_COUNT"] == "1"
    return collect(*given)
train.collect = crash_halfway
train.main()
"""


def test_two_torchrun_nodes_train_one_policy_through_a_restart(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (tmp_path / "crashing.py").write_text(CRASHING)
    env, nodes = os.environ | on_platform("brief"), []
    env["PYTHONPATH"] += f":{ROOT}"
    for rank in range(2):
        words = f"-m torch.distributed.run --nnodes 2 --node-rank {rank} --master-addr 127.0.0.1 "
        words += f"--master-port {port} --max-restarts 1 crashing.py --ticks {4 * 7680} "
        words += f"--seconds 99 --slots 16 --minibatches 1 --device cpu --output {rank}"
        command = [sys.executable, *words.split()]
        nodes.append(subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE))
    for node in nodes:
        progress = node.communicate(timeout=PATIENCE)[0].split()[1::2]
        assert (node.returncode, list(map(float, progress))) == (0, [0, 0.25, 0.5, 0.5, 0.75])
    assert metrics(tmp_path / "0")[0]["ticks"] == 2 * 16 * 30 * 8
    assert not (tmp_path / "1").exists()
    load_policy(tmp_path / "0")


def test_a_restart_by_torchrun_resumes_its_own_run_and_no_other(tmp_path, monkeypatch):
    flags = ["--seconds", "100", "--gamma", "0.9", "--output", str(tmp_path)]
    settings, _ = launch.read_settings(flags)
    saved = Checkpoint({}, {}).extended(settings)
    replace(saved, seconds=40.0, ticks=5).save(checkpoint_path(tmp_path))
    assert launch.read_settings(flags)[1] is None
    monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", "1")
    settings, resumed = launch.read_settings(flags)
    assert (settings.seconds, settings.resume, resumed.ticks) == (60, True, 5)
    assert launch.read_settings([*flags, "--clip", "0.1"])[1] is None


def test_a_run_takes_only_the_cores_that_it_is_given(tmp_path):
    script = (
        "import os, train; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); train.main()"
    )
    flags = ("--ticks", 1, "--seconds", 99, "--slots", 4, "--output", tmp_path)
    assert "cpu with 1 core;" in run("-c", script, *flags, env=on_platform("brief")).stderr


def test_libraries_get_one_thread_whatever_the_environment_asks():
    script = "import train, torch, ctypes; "
    script += "print(torch.get_num_threads(), ctypes.CDLL('libgomp.so.1').omp_get_thread_limit())"
    asking = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OMP_THREAD_LIMIT"), "16")
    assert run("-c", script, env=asking).stdout.split() == ["1", "1"]
