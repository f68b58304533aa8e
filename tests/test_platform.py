"""The binding to the contest's packages, through the stand-ins in `platform/`."""

import json
import sys

import pytest
import safetensors
from helpers import EVALUATE, PLATFORM, TRAIN, load_policy, make_job, metrics, on_platform, run

from rover import contest, rules
from rover.courses import Courses, choose_simulator
from rover.errors import RoverError


@pytest.fixture
def platform(monkeypatch):
    """Installs the stand-ins in this process."""

    def install(edition="12", fault="", without=None):
        monkeypatch.syspath_prepend(PLATFORM)
        monkeypatch.setenv("STAND_IN_EDITION", edition)
        monkeypatch.setenv("STAND_IN_FAULT", fault)
        if without:
            monkeypatch.setitem(sys.modules, without, None)

    yield install
    monkeypatch.undo()
    for name in list(sys.modules):
        if name.split(".")[0] in ("mars_rover_env", "vendor", "arena"):
            del sys.modules[name]


def contest_job(folder):
    return make_job(Courses("contest").open, simulator="contest", output=folder)


def writer_of(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata().get("writer", "ours")


@pytest.mark.parametrize(("edition", "obs_dim", "action_dim"), [("12", 148, 19), ("0.16", 160, 31)])
def test_training_and_scoring_work_on_both_editions(tmp_path, edition, obs_dim, action_dim):
    flags = ("--seconds", 8, "--workers", 1, "--slots", 16, "--output", tmp_path)
    log = run(TRAIN, *flags, env=on_platform(edition)).stderr
    assert "Simulator: contest" in log
    assert "FAILED" not in log
    assert metrics(tmp_path)[-1]["ticks"] > 0
    load_policy(tmp_path, obs_dim, action_dim)
    assert writer_of(tmp_path / rules.POLICY_NAME) == "arena"
    result = json.loads(
        run(EVALUATE, tmp_path, "--trials", 4, "--json", env=on_platform(edition)).stdout
    )
    assert result["simulator"] == "contest"
    assert 50 <= result["mean"] <= 151


@pytest.mark.parametrize("without", [None, "vendor"])
@pytest.mark.parametrize(
    ("edition", "expected"), [("12", (148, 19, 800, 7200)), ("0.16", (160, 31, 1000, 18000))]
)
def test_sizes_macros_scale_and_clock_are_read_at_run_time(platform, edition, expected, without):
    platform(edition, without=without)
    found = Courses("contest").open(2)
    assert (found.obs_dim, len(found.macros), found.x_scale, found.trial_ticks) == expected
    assert found.macros[:15] == rules.DRIVING_MACROS


@pytest.mark.parametrize("fault", ["export_raises", "export_invalid", "export_absent"])
def test_a_wrong_guess_about_export_costs_one_warning_and_not_the_file(
    platform, tmp_path, caplog, fault
):
    platform(fault=fault)
    job = contest_job(tmp_path)
    for _ in range(2):
        job.export(job.exported)
    load_policy(tmp_path)
    assert writer_of(job.policy_path) == "ours"
    assert caplog.text.count("arena.protocol.export FAILED") == 1
    assert list(tmp_path.iterdir()) == [job.policy_path]


@pytest.mark.parametrize(
    ("fault", "found"), [("renamed_reset", "respawn"), ("renamed_gru", "memory.weight_ih")]
)
def test_a_different_api_stops_the_run_and_shows_what_was_found(platform, tmp_path, fault, found):
    platform(fault=fault)
    with pytest.raises(RoverError, match=f"Found.*{found}"):
        contest_job(tmp_path)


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
