"""A GPU's plans and exports, as far as they can be checked without a GPU."""

import os
import signal
import sys
import time
from dataclasses import replace

import pytest
import torch
from helpers import (
    EMBEDDED,
    PATIENCE,
    QUICK,
    TRAIN,
    Lever,
    Toy,
    lively_policy,
    make_job,
    metrics,
    on_platform,
    run,
    training,
    wait_until,
    work,
)
from test_survival import supervised

import train
from rover.run import budget, launch, supervisor
from rover.run.checks import probes
from rover.run.job import NotLearning
from rover.run.selection import Judge
from rover.system.shortfalls import shortfalls
from rover.training.envs import Simulators
from rover.training.settings import Settings
from rover.trials import scoring
from rover.trials.simulator import Spec


def on_a_gpu(tmp_path, task, **settings):
    return supervised(tmp_path, task, "cuda", 2, mixed=True, on_gpu=True, **settings)


@pytest.mark.parametrize(
    ("broken", "kept", "lost"),
    [("fused", "graphs", "fused kernels"), ("graphs", "fused", "CUDA graphs")],
)
def test_a_failed_compile_or_capture_costs_only_itself(tmp_path, broken, kept, lost):
    def task(job):
        assert not getattr(job, broken)
        assert getattr(job, kept)

    assert on_a_gpu(tmp_path, task)[-1] == "cuda 1 contest and embedded (on the GPU)"
    assert str(shortfalls).startswith(lost)
    assert ";" not in str(shortfalls)


@pytest.mark.parametrize(
    ("settings", "fuses"),
    [
        ({}, True),
        ({"seconds": 60}, False),
        ({"seconds": 60, "fuse": True}, True),
        ({"fuse": False}, False),
        ({"ticks": 3e8}, False),
        ({"ticks": 1e11}, True),
        ({"ticks": 1e5, "rehearse": True}, True),
    ],
    ids=str,
)
def test_only_a_budget_that_repays_it_compiles(settings, fuses):
    assert budget.should_fuse(Settings(**settings)) == fuses


def test_a_long_compile_is_no_hang(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "SILENCE_SECONDS", 0.1)
    monkeypatch.setattr(supervisor, "START_SECONDS", 0.1)

    def task(job):
        job.status.ticks += 1
        time.sleep(0.6)

    assert len(on_a_gpu(tmp_path, task)) == 1


def test_a_gpu_worker_is_paused_before_it_is_killed(tmp_path, monkeypatch):
    sent, kill = [], os.kill
    monkeypatch.setattr(os, "kill", lambda pid, number: (sent.append(number), kill(pid, number)))
    on_a_gpu(tmp_path, lambda job: None if job.restarts else 1 / 0)
    assert sent[:2] == [signal.SIGSTOP, signal.SIGKILL]


def test_gpus_are_counted_in_a_child(monkeypatch):
    callers = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: callers.append(os.getpid()) or 0)
    assert probes.choose_device(Settings(), Simulators(Spec()), 2, bool)[0] == "cpu"
    assert not callers


def test_a_plan_that_does_not_learn_gives_way_at_once_and_its_weights_go(tmp_path):
    def task(job):
        if not job.restarts:
            launch.work(train.train, replace(job, device="cpu", fused=False, simulators=toy))
            raise NotLearning("it trails")
        (tmp_path / "next").write_text(f"{job.fused} {job.start.ticks} {len(job.start.state)}")

    toy = Simulators(Toy(1).spec, Toy, embedded=False)
    assert len(on_a_gpu(tmp_path, task)) == 2
    assert (tmp_path / "next").read_text() == "False 6400 0"


def test_a_run_whose_policy_trails_the_script_says_that_it_does_not_learn(tmp_path, monkeypatch):
    for name, value in (("TICKS", 1), ("ROLLOUTS", 1), ("WORLDS", 64)):
        monkeypatch.setattr(f"rover.run.run.PROOF_{name}", value)
    monkeypatch.setattr(budget, "FIRST_EXPORT_SECONDS", 0)
    monkeypatch.setattr(budget, "FEWEST_WORLDS", 4)
    job = make_job(tmp_path, EMBEDDED, invented=0, exports=2)
    with pytest.raises(NotLearning, match=r"its policy scores \d+ m, and a script 1\d\d m"):
        work(replace(job, simulators=Simulators(Spec()), must_prove=True))


def test_a_trained_policy_does_not_trail_the_script(tmp_path, reference):
    job = make_job(tmp_path, EMBEDDED, init=reference / "run-0.4.0")
    assert Judge(job, lambda: True).trails_script(job.best, list(range(64)), 0.0) is None


def test_the_time_is_asked_for_outside_the_graph(monkeypatch):
    def replayed(work, _):
        def call():
            in_graph.append(True)
            return work(), in_graph.pop()

        return call

    in_graph = []
    monkeypatch.setattr(scoring, "graphed", replayed)
    asked = iter([True] * 4)
    (score,) = scoring.play(
        lambda: scoring.PolicyDriver(lively_policy()),
        EMBEDDED,
        [1],
        has_time=lambda: bool(in_graph) or next(asked, False),
    )
    assert 1 <= score < 3


@pytest.mark.parametrize("decisions", [0, 10])
def test_a_comparison_that_the_deadline_cuts_short_is_judged_so_far(
    tmp_path, monkeypatch, decisions
):
    asked = iter([True] * decisions)
    monkeypatch.setattr(budget.Budget, "may_compare", lambda _: next(asked, False))
    assert work(make_job(tmp_path, Lever, **QUICK)).proven == bool(decisions)
    assert metrics(tmp_path)[-1]["argmax_score"] is None


@pytest.mark.parametrize(
    ("given", "took", "worlds", "next_due"),
    [
        ({"seconds": 1000, "ticks": None}, 1.28, 1000, 130),
        ({"seconds": 1000, "ticks": None}, 12.8, 400, 330),
        ({"ticks": 1e9}, 12.8, 1000, 130),
    ],
    ids=["fast", "slow", "slow but repeatable"],
)
def test_slow_comparisons_are_fewer_and_smaller(tmp_path, given, took, worlds, next_due):
    plan = budget.Budget(make_job(tmp_path, **given))
    assert [plan.export_due(progress) for progress in (0, 0.01)] == [False, True]
    plan.note_comparison(128, took)
    plan.note_wait(took)
    assert plan.worlds(last=True) == pytest.approx(worlds, abs=1)
    assert [plan.export_due((next_due + off) / 1000) for off in (-1, 1)] == [False, True]


def test_a_policy_that_does_not_carry_over_goes_on_with_the_contests_simulator_alone(tmp_path):
    def task(job):
        return launch.Rest(job.start, job.best) if job.simulators.embedded else None

    starts = on_a_gpu(tmp_path, task)
    assert starts == ["cuda 1 contest and embedded (on the GPU)", "cuda 1 contest"]


def test_the_number_of_exports_can_be_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "NOMINAL_TICKS_PER_SECOND", 640)
    monkeypatch.setattr(budget, "FEWEST_WORLDS", 4)
    work(make_job(tmp_path, ticks=150 * 640, exports=40))
    assert sum("best_score" in line for line in metrics(tmp_path)) == 40


def test_on_the_platform_the_signals_that_share_a_gpu_out_do_not_stop_the_run(tmp_path):
    env = on_platform("brief") | {"ROVER_PLATFORM_OUTPUT": str(tmp_path), "TMPDIR": str(tmp_path)}
    with training(tmp_path, "--workers", 1, "--seconds", 100, env=env) as process:
        wait_until(lambda: metrics(tmp_path))
        for number in (signal.SIGUSR1, signal.SIGUSR2):
            os.killpg(process.pid, number)
        lines = len(metrics(tmp_path))
        wait_until(lambda: len(metrics(tmp_path)) > lines + 2 or process.poll() is not None)
        assert "Stopped" not in (tmp_path / "log").read_text()
        process.terminate()
        assert process.wait(PATIENCE) == 0


def test_a_run_that_starts_with_its_streams_closed_trains(tmp_path):
    flags = ("--ticks", 1e4, "--workers", 1, "--slots", 16, "--output", tmp_path)
    closing = "import os, sys; os.closerange(0, 3); os.execv(sys.argv[1], sys.argv[1:])"
    run("-c", closing, sys.executable, TRAIN, *flags, env=on_platform("brief"))
    assert metrics(tmp_path)[-1]["ticks"] >= 1e4
