"""Data-parallel training."""

import socket
import subprocess
import sys

import joblib.externals.loky.backend.context as loky
import numpy as np
import pytest
import torch
from helpers import (
    PATIENCE,
    ROOT,
    TRAIN,
    Toy,
    iterate,
    load_policy,
    make_job,
    make_worker,
    metrics,
    run,
    training,
    wait_until,
)
from rover.training.team import Team
from test_learning import scramble

import train
from rover.machine import usable_cores
from rover.processes import parallel_map


def as_a_team(work, size, folder):
    return list(
        parallel_map(
            lambda rank: work(Team.on_this_machine(rank, size, folder / "meeting")),
            range(size),
            size,
        )
    )


def test_two_workers_make_the_same_update_as_one_process(tmp_path):
    whole = scramble(make_worker(make_job(Toy, segment=10, slots=16, minibatches=1)))
    train.collect(whole)
    before = whole.learner.state()

    def update_on_half(team):
        worker = make_worker(make_job(Toy, segment=10, slots=8, minibatches=1), team)
        worker.learner.restore(before)
        worker.rollout.batch.load(whole.rollout.batch, slice(8 * team.rank, 8 * team.rank + 8))
        for name in ("values", "rewards", "trial_ended"):
            getattr(worker.rollout, name).copy_(
                getattr(whole.rollout, name).chunk(2, -1)[team.rank]
            )
        train.Update(worker)(0.0)
        return worker.learner.state()

    shared, _ = as_a_team(update_on_half, 2, tmp_path)
    train.Update(whole)(0.0)
    for name, alone in whole.learner.state().items():
        assert np.linalg.norm(shared[name] - alone) <= 2e-3 * np.linalg.norm(
            alone - before[name]
        ), name


def test_six_replicas_see_different_worlds_and_stay_identical(tmp_path):
    def work(team):
        worker = make_worker(make_job(precision="auto"), team)
        iterate(worker, train.Update(worker), 3)
        return worker.learner.state(), float(worker.rollout.rewards.sum())

    states, rewards = zip(*as_a_team(work, 6, tmp_path), strict=True)
    assert len(set(rewards)) == 6
    assert states[0]["optimiser.steps"] == 6
    for state in states[1:]:
        np.testing.assert_equal(state, states[0])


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


def test_two_torchrun_nodes_train_one_policy(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    nodes = []
    for rank in range(2):
        launcher = f"-m torch.distributed.run --nnodes 2 --node-rank {rank} "
        launcher += f"--master-addr 127.0.0.1 --master-port {port}"
        flags = [
            "--seconds",
            "10",
            "--slots",
            "16",
            "--device",
            "cpu",
            "--output",
            tmp_path / str(rank),
        ]
        nodes.append(subprocess.Popen([sys.executable, *launcher.split(), TRAIN, *flags], cwd=ROOT))
    assert [node.wait(PATIENCE) for node in nodes] == [0, 0]
    assert metrics(tmp_path / "0")[0]["ticks"] == 2 * 16 * 30 * 8
    assert not (tmp_path / "1").exists()
    load_policy(tmp_path / "0")


@pytest.mark.parametrize(
    ("quota", "cores"), [("max 100000", 64), ("600000 100000", 6), ("50000 100000", 1), (None, 64)]
)
def test_cores_follow_the_containers_quota(monkeypatch, tmp_path, quota, cores):
    limit, exists = "/sys/fs/cgroup/cpu.max", loky.os.path.exists
    (tmp_path / "cpu.max").write_text(str(quota))
    monkeypatch.setattr(loky.os, "cpu_count", lambda: 64)
    monkeypatch.setattr(loky.os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(
        loky.os.path,
        "exists",
        lambda path: (path == limit and bool(quota)) if "cgroup" in str(path) else exists(path),
    )
    monkeypatch.setattr(loky, "open", lambda _: (tmp_path / "cpu.max").open(), raising=False)
    assert usable_cores() == cores


def test_libraries_get_one_thread_whatever_the_environment_asks():
    script = "import train, torch, ctypes; "
    script += "print(torch.get_num_threads(), ctypes.CDLL('libgomp.so.1').omp_get_thread_limit())"
    asking = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OMP_THREAD_LIMIT"), "16")
    assert run("-c", script, env=asking).stdout.split() == ["1", "1"]


ON_GPU = """
import sys, numpy as np, torch
sys.path.insert(0, "tests")
from dataclasses import replace
from helpers import *
job = make_job(slots=16)
workers = [make_worker(replace(job, cores=2, device=device)) for device in ("cpu", "cuda")]
for worker in workers:
    iterate(worker, train.Update(worker), 3)  # recorded, then replayed twice
    for core in worker.cores:
        core.close()
cpu, gpu = (worker.learner.state() for worker in workers)
for name in ("gru.weight_hh", "encoder.0.weight", "actor.weight", "critic.weight"):
    moved = np.linalg.norm(cpu[name] - job.checkpoint.state[name])
    print(np.linalg.norm(gpu[name] - cpu[name]) / moved)
"""


@pytest.mark.skipif(torch.cuda.device_count() == 0, reason="there is no GPU")
def test_cuda_graphs_make_the_same_updates_as_the_cpu():
    assert max(map(float, run("-c", ON_GPU).stdout.split())) < 0.1
