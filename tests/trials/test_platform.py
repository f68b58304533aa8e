"""The binding to the contest's packages, through the stand-ins in `platform/`."""

import json
import sys
import time
from functools import partial

import numpy as np
import pytest
import safetensors
from helpers import (
    EVALUATE,
    PLATFORM,
    QUICK,
    Lever,
    Toy,
    lively_policy,
    load_policy,
    make_job,
    on_platform,
    run,
    work,
)

from rover import rules, weights
from rover.run.checks import probes
from rover.system.errors import RoverError
from rover.training.settings import Settings
from rover.trials import contest, restarting
from rover.trials.courses import Courses, choose_simulator
from rover.trials.restarting import RestartingSimulator, SimulatorFailure
from rover.trials.runner import TrialRunner

HOWS = ("raise", "hang", "abort")


@pytest.fixture
def platform(monkeypatch, tmp_path_factory):
    """Installs the stand-ins in this process, and shortens the waits for a hang."""
    monkeypatch.setattr(probes, "OPEN_SECONDS", 0.5)
    monkeypatch.setattr(restarting, "MARGIN_SECONDS", 0.2)

    def install(edition="12", fault="", without=None, mishap="::0"):
        monkeypatch.syspath_prepend(PLATFORM)
        monkeypatch.setenv("STAND_IN_EDITION", edition)
        monkeypatch.setenv("STAND_IN_FAULT", fault)
        monkeypatch.setenv("STAND_IN_MISHAP", f"{mishap}:0")
        monkeypatch.setenv("STAND_IN_TALLY", str(tally := tmp_path_factory.mktemp("a") / "tally"))
        if without:
            monkeypatch.setitem(sys.modules, without, None)
        return tally

    yield install
    monkeypatch.undo()
    for name in list(sys.modules):
        if name.split(".")[0] in ("mars_rover_env", "vendor", "arena"):
            del sys.modules[name]


def find(**settings):
    return probes.find_simulator(Settings(**settings), lambda: False)[0]


def writer_of(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata().get("writer", "ours")


def test_a_later_edition_trains_exports_and_scores(tmp_path):
    flags = ("--ticks", 1e4, "--seconds", 100, "--workers", 1, "--slots", 32, "--output", tmp_path)
    hasty = "import train, rover.run.budget as b; b.FEWEST_WORLDS = 4; train.main()"
    log = run("-c", hasty, *flags, env=on_platform("0.16")).stderr
    assert "Simulator: contest" in log
    assert "FAILED" not in log
    load_policy(tmp_path, 160, 31)
    assert writer_of(tmp_path / rules.POLICY_NAME) == "arena"
    printed = run(EVALUATE, tmp_path, "--trials", 4, "--json", env=on_platform("0.16")).stdout
    result = json.loads(printed)
    assert result["simulator"] == "contest"
    # Each attempt on the stand-in ends at an X that its seed decides.
    cliffs = [50 + world % 100 for world in result["worlds"]]
    assert all(cliff <= score < 150 for cliff, score in zip(cliffs, result["scores"], strict=True))


@pytest.mark.parametrize("without", [None, "vendor"])
@pytest.mark.parametrize(
    ("edition", "expected"), [("12", (148, 19, 800, 7200)), ("0.16", (160, 31, 1000, 18000))]
)
def test_sizes_macros_scale_and_clock_are_read_at_run_time(platform, edition, expected, without):
    platform(edition, without=without)
    found = Courses("contest").open(2).spec
    assert (found.obs_dim, found.action_dim, found.x_scale, found.trial_ticks) == expected
    assert found.macros[:15] == rules.DRIVING_MACROS


@pytest.mark.parametrize(
    "trouble",
    [{"fault": f"export_{how}"} for how in ("raises", "invalid", "absent")]
    + [{"mishap": f"export:{how}:inf"} for how in HOWS],
    ids=str,
)
def test_a_failing_export_costs_a_warning_and_not_the_file(platform, tmp_path, caplog, trouble):
    platform(**trouble)
    weights.export(path := tmp_path / rules.POLICY_NAME, lively_policy(), seconds=0.5)
    np.testing.assert_equal(load_policy(tmp_path).arrays(), lively_policy().arrays())
    assert writer_of(path) == "ours"
    assert "arena.protocol.export FAILED" in caplog.text
    assert list(tmp_path.iterdir()) == [path]


def test_the_contests_export_is_tried_again_after_a_failure(platform, tmp_path):
    platform(mishap="export:abort:1")
    for writer in ("ours", "arena"):
        weights.export(path := tmp_path / rules.POLICY_NAME, lively_policy())
        assert writer_of(path) == writer


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("site", ["import", "open", "reset", "step"])
def test_a_simulator_that_fails_at_first_is_tried_again(platform, site, how):
    tally = platform(mishap=f"{site}:{how}:1")
    assert find().name == "contest"
    assert tally.read_text().count("x") == 1


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("site", ["open", "reset", "step"])
def test_a_failure_in_play_costs_only_the_attempts_under_way(platform, monkeypatch, site, how):
    tally = platform(mishap=f"{site}:{how}:2")
    tally.write_text("..")  # none yet
    runner, gas = TrialRunner(find().open_contest(3)), np.ones(3, int)
    runner.start_trials([1, 2, 3])
    for _ in range(10):
        runner.step(gas)
    tally.write_text("")
    if site == "open":
        runner.simulator._child.close()
    runner.start_trials([4], [0])
    for _ in range(5):
        runner.step(gas)
    assert tally.read_text().count("x") == 2
    assert runner.ticks.tolist() == [40, 120, 120]
    assert (runner.x < 1 + 0.16 * 15.1).all()
    assert (runner.x > 1 + 0.16 * 3.9).all()
    assert (runner.scores[1:] > 1 + 0.16 * 9.9).all()


@pytest.mark.parametrize("how", HOWS)
def test_worlds_that_always_fail_block_neither_training_nor_the_export(tmp_path, monkeypatch, how):
    monkeypatch.setattr(restarting, "MARGIN_SECONDS", 0.2)

    class Patchy(Lever):
        def reset(self, slots, seeds, trial_start):
            if (seeds % (11 if how == "raise" else 401) == 0).any():
                {"raise": lambda: 1 / 0, "hang": partial(time.sleep, 99), "abort": sys.exit}[how]()
            return super().reset(slots, seeds, trial_start)

    opened = []

    def open_patchy(slots):
        opened.append(RestartingSimulator(Patchy, Toy(1).spec, slots))
        return opened[-1]

    assert work(make_job(tmp_path, open_patchy, **QUICK)).proven
    assert sum(simulator.failures for simulator in opened) > 0


def test_a_simulator_that_never_works_is_reported(platform):
    platform(mishap="open:raise:inf")
    with pytest.raises(RoverError, match=r"cannot be used.*the stand-in's open failed"):
        find(seconds=0.3)
    with pytest.raises(SimulatorFailure, match="6 times running"):
        TrialRunner(RestartingSimulator(contest.ContestSimulator, Toy(1).spec, 1)).start_trials([1])


def test_only_an_unattended_run_does_without_the_contests_simulator(
    platform, tmp_path, monkeypatch, caplog
):
    platform(fault="renamed_reset")
    monkeypatch.setattr("rover.training.settings.PLATFORM_OUTPUT", tmp_path)
    assert find(seconds=1, output=tmp_path).name == "embedded"
    assert "CANNOT BE USED" in caplog.text
    with pytest.raises(RoverError, match="cannot be used"):
        find(output=tmp_path, simulator="contest")


@pytest.mark.parametrize(
    ("fault", "found"), [("renamed_reset", "respawn"), ("renamed_gru", "memory.weight_ih")]
)
def test_a_different_api_stops_the_run_and_shows_what_was_found(platform, fault, found):
    platform(fault=fault)
    with pytest.raises(RoverError, match=f"Found.*{found}"):
        find()


@pytest.mark.parametrize("fault", ["", "export_absent"])
def test_an_edition_that_scores_safetensors_passes_the_builds_check(platform, fault):
    platform(fault=fault)
    assert contest.check_edition() is None


def test_an_edition_that_scores_only_onnx_fails_the_builds_check(platform):
    platform(fault="onnx_only")
    with pytest.raises(RoverError, match="would not score"):
        contest.check_edition()


def test_the_embedded_simulator_never_stands_in_silently(platform):
    assert choose_simulator(None) == "embedded"
    platform(without="mars_rover_env")
    assert choose_simulator(None) == "contest"
    with pytest.raises(RoverError, match="cannot import the contest's mars_rover_env"):
        Courses("contest").open(1)


def test_only_the_unseen_split_opens_the_held_out_worlds(platform):
    platform()
    contest.ContestSimulator(1, "train")
    with pytest.raises(RoverError, match="only the training split"):
        contest.ContestSimulator(1, "unseen")
