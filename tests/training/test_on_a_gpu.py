"""These need a GPU. Each runs in a fresh process, since a fork would break CUDA."""

import json

import pytest
import torch
from helpers import EVALUATE, TRAIN, run

pytestmark = pytest.mark.skipif(torch.cuda.device_count() == 0, reason="there is no GPU")
UPDATES = """
import sys, torch
sys.path[:0] = "tests", "tests/sim", "tests/training"
from functools import partial
from rover.system.graphs import graphed
from test_learning import Parts, Rollout, FastGRU, Optimiser, train
cpu, gpu, first = Parts(), Parts(), Parts().agent.state_dict()
rollout = cpu.collect()
rollout.advantages[:], rollout.returns[:] = rollout.rewards, rollout.values[1:] + 1
agent, copied = gpu.agent.cuda(), Rollout(*(tensor.cuda() for tensor in vars(rollout).values()))
gru, optimiser = FastGRU(agent, 10, 4, torch.float32), Optimiser(agent, 0.05, torch.float32)
parts = (agent, gru, optimiser, copied, torch.zeros(3).cuda(), cpu.settings)
learn = graphed(partial(train.update, *parts), "cuda")
for _ in range(4):
    cpu.update()
    learn(1.0, cpu.settings.exploration)
for name, moved in cpu.agent.state_dict().items():
    print(float((agent.state_dict()[name].cpu() - moved).norm() / (moved - first[name]).norm()))
"""
FLAT = """
import sys, numpy as np
sys.path[:0] = "tests", "tests/sim", "tests/training"
import test_fidelity as fidelity
flat = np.load(sys.argv[1])
for name in fidelity.SMOOTH + fidelity.CHATTERING:
    fidelity.assert_matches_the_recording(flat, name, "cuda")
"""


def test_a_gpu_makes_the_same_updates_as_the_cpu():
    assert max(map(float, run("-c", UPDATES).stdout.split())) < 0.1


def test_flat_ground_runs_on_a_gpu_match_the_recordings(reference):
    assert run("-c", FLAT, reference / "flat.npz", check=False).returncode == 0


def test_a_run_on_a_gpu_stays_there_and_scores_there_as_on_the_cpu(tmp_path):
    log = run(TRAIN, "--device", "cuda", "--ticks", 3e8, "--output", tmp_path).stderr
    assert "embedded (on the GPU)" in log
    assert "Restarting" not in log
    assert "must wait" not in log
    gpu, cpu = (
        json.loads(run(EVALUATE, tmp_path, "--json", "--device", device).stdout)["mean"]
        for device in ("cuda", "cpu")
    )
    assert gpu == pytest.approx(cpu, rel=0.03)
