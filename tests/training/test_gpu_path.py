"""The GPU's path, as far as it can be checked without a GPU."""

import re
import runpy
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib import metadata
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import torch
from helpers import EMBEDDED, ROOT, lively_policy, make_job, toy_settings, work
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import evaluate
import train
from rover.run.checks import gpu_check, probes
from rover.sim import core, ptx
from rover.sim.biomes.known import GAPS, WATER
from rover.sim.biomes.splits import pool_of
from rover.sim.core import EmbeddedSimulator, Pools
from rover.sim.gpu import device, twins
from rover.sim.gpu.device import DeviceSimulator
from rover.sim.physics import state
from rover.sim.physics.terrain import WAVES
from rover.system.errors import RoverError
from rover.training.envs import Simulators
from rover.trials.runner import TrialRunner
from rover.trials.scoring import PolicyDriver, play
from rover.trials.simulator import Spec

STAND_IN = ROOT / "tests/embedded_platform/mars_rover_env/envs/mars_rover_vec_env.py"
with_physics = runpy.run_path(str(STAND_IN))["with_physics"]


def on_device(slots, split="train"):
    return DeviceSimulator(slots, Pools(pool_of(split)), "cpu")


@pytest.mark.parametrize("card", ["sm_90", "sm_120"])
def test_the_kernels_compile_for_the_card_with_no_float64(card, tmp_path):
    (package,) = metadata.distributions(name="nvidia-cuda-nvcc-cu12", path=[str(ptx.COMPILER)])
    assembler = package.locate_file("nvidia/cuda_nvcc/bin/ptxas")
    for code in ptx.load().values():
        assert ".f32" in code
        assert ".f64" not in code
        (tmp_path / "kernel.ptx").write_text(code)
        subprocess.run([assembler, "-O0", "-arch", card, "kernel.ptx"], cwd=tmp_path, check=True)


def test_each_kernel_is_given_the_parameters_that_it_declares():
    simulator, given = on_device(2), {}
    for name in ("hold", "reset"):
        setattr(
            simulator, f"_{name}", lambda *arguments, name=name: given.update({name: arguments})
        )
    runner = TrialRunner(simulator)
    runner.step(runner.previous_action)
    for name, arguments in given.items():
        declared = re.findall(r"^\t\.param (\S+)", ptx.load()[f"{name}_all"], re.M)
        assert declared == [".u64"] * len(device.parameters(*arguments))
    assert device.parameters(-1, runner.obs)[3:] == [296, 4, runner.obs.data_ptr(), 2, 148, 592, 4]


@np.errstate(over="ignore")
def test_many_threads_in_32_bits_build_the_terrain_that_one_core_does(monkeypatch):
    """The GPU's own version of the kernel, run as plain Python."""
    threads, pool = 16, [WATER, GAPS]
    barrier = threading.Barrier(threads, timeout=60)
    cuda = SimpleNamespace(jit=lambda function, **_: function, syncthreads=barrier.wait)
    monkeypatch.setattr(numba, "cuda", cuda, raising=False)
    monkeypatch.setitem(sys.modules, "numba.cuda", cuda)
    twins._twin.cache_clear()
    reset_slot, plain = twins._twin(core.reset_slot), EmbeddedSimulator(1, Pools(pool))
    twins._twin.cache_clear()
    rovers, worlds, biomes = (
        table.astype(twins.narrow(table.dtype)).view(np.recarray)
        for table in (plain.rovers, plain.worlds, plain.pools.catalogue.biomes)
    )
    parts, obs = np.zeros(threads, twins.narrow(state.PART)).view(np.recarray), np.zeros(148)
    parts.first = np.arange(threads) * state.NODES // threads
    parts.stop = parts.first + state.NODES // threads

    @np.errstate(over="ignore")
    def build(part):
        own = (rovers[0], np.asarray(rovers).view(np.uint8), worlds[0], part)
        reset_slot(*own, biomes, plain.pools.members, -1, WAVES, 5, 0, True, obs)

    list(ThreadPoolExecutor(threads).map(build, parts))
    np.testing.assert_allclose(obs, plain.reset([0], 5, True)[0], atol=1e-5)
    np.testing.assert_allclose(worlds.heights, plain.worlds["heights"], atol=2e-3)
    np.testing.assert_array_equal(worlds.void, plain.worlds["void"])
    assert worlds.void.any()


def test_the_runner_plays_on_tensors_as_it_does_on_arrays():
    plain = TrialRunner(EmbeddedSimulator(8, Pools(pool_of("novel-open"))))
    fast, random = TrialRunner(on_device(8, "novel-open")), np.random.default_rng(0)
    for runner in (plain, fast):
        runner.start_trials([0, 9, 10, 99, 1234, 10**9, 2**31 - 1, 2**30])
        runner.attempts[:] = 7
    for _ in range(900):
        actions = random.choice([1, 1, 1, 5, 10, 10, 13], 8)
        slow, quick = plain.step(actions), fast.step(torch.from_numpy(actions))
        for ours, theirs in zip(fast.inputs, plain.inputs, strict=True):
            assert np.array_equal(ours.numpy(), theirs)
        for name, value in vars(slow).items():
            assert np.allclose(getattr(quick, name), value, atol=1e-3)
    assert fast.attempts.tolist() == plain.attempts.tolist()
    assert plain.attempts.max() > 10  # two digits in a respawn's seed


class Recording(TorchDispatchMode):
    """What a CUDA graph keeps of a call: its operations, on the very same memory."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.__name__
        assert not re.match("_local_scalar|nonzero|is_nonzero|lift_fresh|masked_select", name), name
        result = operation(*args, **kwargs or {})
        if not (operation.is_view or operation._schema.is_mutable):
            self.calls.append((partial(operation, *args, **kwargs or {}), result))
        elif not operation.is_view and torch.Tag.inplace_view not in operation.tags:
            self.calls.append((partial(operation, *args, **kwargs or {}), ()))
        return result

    @torch.no_grad()
    def replay(self):
        for call, kept in self.calls:
            for old, new in zip(tree_leaves(kept), tree_leaves(call()), strict=False):
                old.copy_(new)


def test_a_run_replayed_as_graphs_is_the_run_itself(tmp_path, monkeypatch):
    """So a rollout and an update neither read values back nor keep any state in Python."""
    recordings, call_on_cpu = [], device._call_on_cpu

    def kernel(*arguments):
        if recordings and recordings[-1].open:
            recordings[-1].calls.append((partial(call_on_cpu, *arguments), ()))
        call_on_cpu(*arguments)

    def graphed(work, _, replay):
        recording, numbers = Recording(), []

        def call(*values):
            numbers[:] = numbers or [torch.zeros(()) for _ in values]
            for number, value in zip(numbers, values, strict=True):
                number.fill_(value)
            if not replay:
                return work(*numbers)
            if recording.calls:
                recording.replay()
            else:
                recordings.append(recording)
                with recording:
                    recording.open, recording.result = True, None
                    recording.result, recording.open = work(*numbers), False
            return recording.result

        return call

    def refresh(rms):  # in place, as on a GPU
        statistics.copy_(plain(rms))

    plain, statistics, states = train.RunningMeanStd._statistics, torch.zeros(2, 148), []
    monkeypatch.setattr(train.RunningMeanStd, "_refresh", refresh)
    monkeypatch.setattr(train.RunningMeanStd, "_statistics", lambda _: statistics)
    monkeypatch.setattr(device, "_call_on_cpu", kernel)
    monkeypatch.setattr(train.Run, "choose_export", lambda *_: None)
    for replay in (False, True):
        monkeypatch.setattr(train, "graphed", partial(graphed, replay=replay))
        job = make_job(tmp_path / str(replay), EMBEDDED, ticks=2560, segment=5, battery_reserve=1.0)
        states.append(
            work(replace(job, simulators=Simulators(Spec(), have_drain=True, on_gpu=True))).state
        )
    assert len(recordings) == 2
    np.testing.assert_equal(*states)


def test_a_policy_scores_on_tensors_as_it_does_on_arrays(monkeypatch):
    for simulator in (DeviceSimulator, EmbeddedSimulator):
        monkeypatch.setattr(simulator, "spec", Spec(trial_ticks=800))
    score = partial(play, partial(PolicyDriver, lively_policy()), worlds=range(4))
    np.testing.assert_array_equal(score(on_device), score(EMBEDDED))


def test_the_check_at_start_up_passes_our_physics_and_refuses_a_tenth_less_grip_and_torque():
    plain = TrialRunner(EMBEDDED(gpu_check.WORLDS))
    assert min(gpu_check.require_agreement(TrialRunner(on_device(gpu_check.WORLDS)), plain)) > 0
    with pytest.raises(RoverError, match="the CPU's"):
        gpu_check.require_agreement(TrialRunner(with_physics(0.9, gpu_check.WORLDS)), plain)


def test_a_gpu_simulator_that_fails_its_check_leaves_the_network_on_the_gpu(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(probes, "_require_faster_gpu", lambda *_: None)
    for check, on_gpu in ((lambda *_: None, True), (lambda *_: 1 / 0, False)):
        monkeypatch.setattr(probes, "require_sound_and_faster", check)
        found, simulators = probes.choose_device(toy_settings(), Simulators(Spec()), 2, bool)
        assert (found, simulators.on_gpu) == ("cuda", on_gpu)
    assert "will not run on the GPU, since it raised ZeroDivisionError" in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"device": "gpu"}, "must be cpu, cuda or cuda:N"),
        ({"device": "cuda:99"}, "needs an NVIDIA GPU"),
        ({"device": "cuda", "cut_holds": True}, "cannot cut holds"),
        ({"device": "cuda", "simulator": "contest"}, "needs --simulator embedded"),
    ],
)
def test_evaluate_says_why_it_cannot_use_a_device(policy_file, options, cause):
    with pytest.raises(RoverError, match=cause):
        evaluate.evaluate(evaluate.Options(policy_file, **options))
