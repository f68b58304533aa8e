"""The GPU's graphs and fused kernels, as far as a CPU can stand in."""

import contextlib
import itertools
import os
from unittest.mock import MagicMock

import pytest
import torch
from helpers import run

from agent import Agent
from rover.system import graphs
from rover.system.errors import RoverError
from rover.training import fusion
from rover.training.fast_gru import FastGRU

INTERPRETED = """
import torch
from agent import Agent
from rover.training.fused_gru import FusedGRU
torch.manual_seed(0)
agent, steps, slots = Agent(5, 3), 4, 37
inputs, first = torch.randn(steps, slots, 11), torch.randn(slots, 128).tanh()
weights = torch.randn(steps, slots, 128)
memory = first
slow = torch.stack([memory := agent.gru(agent.encoder(step), memory) for step in inputs])
fast = FusedGRU(agent, steps, slots, torch.float16)(inputs, first)
parameters = [*agent.encoder.parameters(), *agent.gru.parameters()]
results = ([one, *torch.autograd.grad(one, parameters, weights)] for one in (fast, slow))
for ours, theirs in zip(*results):
    print(((ours - theirs).norm() / theirs.norm()).item())
"""


def test_the_fused_gru_and_its_gradients_match_torchs():
    errors = run("-c", INTERPRETED, env={"TRITON_INTERPRET": "1"}).stdout.split()
    assert len(errors) == 7
    assert max(map(float, errors)) < 0.005


def test_a_gru_with_a_wrong_gradient_is_refused_and_one_that_only_rounds_is_not():
    class Shortsighted(FastGRU):
        def _recur_backward(self, gradients):
            super()._recur_backward(gradients * (torch.arange(self.steps) > 0)[:, None, None])

    agent = Agent(148, 19)
    plain = FastGRU(agent, 30, 16, torch.float32)
    fusion.require_same(agent, FastGRU(agent, 30, 16, torch.bfloat16), plain)
    with pytest.raises(RoverError, match="fused GRU"):
        fusion.require_same(agent, Shortsighted(agent, 30, 16, torch.float32), plain)


@pytest.mark.slow
@pytest.mark.parametrize("card", [90, 120])
@pytest.mark.parametrize("name", ["forward", "backward"])
def test_the_fused_gru_fits_an_rtx_5090s_shared_memory(card, name, tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "TRITON_CACHE_DIR", str(tmp_path))
    import triton
    from triton.backends.compiler import GPUTarget

    from rover.training import fused_gru

    kernel = getattr(fused_gru, name)
    constants = {"size": 128, "block": fused_gru.BLOCK}
    constants |= {"keeps": True} if name == "forward" else {}
    kinds = dict.fromkeys(("memory", "bias", "gradients"), "*fp32")
    kinds |= dict.fromkeys(("steps", "slots"), "i32") | dict.fromkeys(constants, "constexpr")
    signature = {argument: kinds.get(argument, "*bf16") for argument in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    compiled = triton.compile(source, GPUTarget("cuda", card, 32), fused_gru._OPTIONS)
    assert compiled.metadata.shared <= 99 * 1024


@pytest.fixture
def captures(monkeypatch):
    """CUDA's graphs and its pool of 32 streams, in name only. Lists the stream of each capture."""
    streams, found = itertools.cycle([MagicMock() for _ in range(32)]), []
    cuda, zeros = MagicMock(Stream=lambda _: next(streams)), torch.zeros
    cuda.graph = lambda _, stream: contextlib.nullcontext(found.append(stream))
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(torch, "zeros", lambda shape, device: zeros(shape))
    monkeypatch.setattr(graphs, "_streams", {})
    return found


def test_a_graph_runs_its_python_three_times_and_then_only_replays(captures):
    seen = []
    graph = graphs.graphed(lambda number: seen.append(float(number)) or number, "cuda")
    assert [float(graph(number)) for number in range(6)] == [0, 1, 2, 3, 4, 5]
    assert (seen, len(captures)) == ([0, 1, 2], 1)


def test_no_scoring_graph_comes_round_to_a_training_graphs_stream(captures):
    def captured():
        graph = graphs.graphed(lambda: None, "cuda")
        for _ in range(3):
            graph()
        return graph

    training = [captured(), captured()]
    for _ in range(100):
        captured()
    assert len(captures) == len(training) + 100
    assert set(captures[:2]).isdisjoint(captures[2:])


COMPILED = """
import sys
sys.path[:0] = "tests", "tests/training"
import numpy as np, torch, train
from rover.training import fusion
from rover.training.envs import Simulators
from rover.training.optim import Optimiser
from rover.trials.simulator import Spec
from helpers import lively_policy
from torch._dynamo.utils import counters
train.sample, results = lambda probs: probs.argmax(1), []
for wanted in (False, True):
    fusion.enable(wanted)
    settings, (agent, rms) = train.Settings(segment=10), vars(lively_policy()).values()
    simulators = Simulators(Spec(), have_drain=True, on_gpu=True)
    envs = train.Envs(simulators, 16, 1, settings, np.random.default_rng(0), 0.0)
    rollout, zero = train.Rollout.empty(agent, 10, 16, torch.float32), torch.zeros(())
    acting, learning = (train.FastGRU(agent, steps, 16, torch.float32) for steps in (1, 10))
    train.collect(envs, agent, rms, acting, agent.initial(16), rollout, settings, zero)
    rollout.advantages[:] = rollout.rewards
    optimiser = Optimiser(agent, 0.0, torch.float32)
    train.update(agent, learning, optimiser, rollout, torch.zeros(19), settings, zero, zero + 0.1)
    results.append((vars(rollout), envs.reward_state, optimiser.gradient))
torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)
print(counters["stats"]["unique_graphs"], len(counters["graph_break"]))
"""


@pytest.mark.slow
def test_each_fused_function_compiles_once_and_whole_and_changes_no_result(tmp_path):
    found = run("-c", COMPILED, env={"TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}, timeout=900)
    assert found.stdout.split() == ["5", "0"]
