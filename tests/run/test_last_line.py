"""A run's last line names its restarts and what it did without, and either fails a rehearsal."""

import pytest
from helpers import ROOT, make_job, on_platform, run
from test_survival import supervised

from rover.run import launch, recipe
from rover.system.errors import RoverError
from rover.system.processes import isolated
from rover.system.shortfalls import shortfalls
from rover.training.settings import Settings

SCRIPT = """
import os, train
reward = train.training_reward
def failing(outcome, settings, progress, state):
    if progress > 0.4 and not os.path.exists(mark := settings.output / "failed"):
        open(mark, "w").close()
        raise ValueError("a mistake\\nin the reward")
    return reward(outcome, settings, progress, state)
train.training_reward = failing if os.environ["FAIL"] else reward
train.main()
"""


def last_line(folder, *flags, fail=""):
    """The exit status and the last line of a run on the stand-in for the platform."""
    env = on_platform("brief") | {"ROVER_PLATFORM_OUTPUT": str(folder), "TMPDIR": str(folder)}
    flags = ("--ticks", 2e4, "--workers", 1, "--slots", 16, *flags)
    env |= {"FAIL": fail, "CUDA_VISIBLE_DEVICES": ""}
    finished = run("-c", SCRIPT, *flags, env=env, check=False, cwd=ROOT)
    return finished.returncode, finished.stderr.splitlines()[-1]


def test_the_last_line_counts_restarts_and_names_what_was_missing(tmp_path):
    status, line = last_line(tmp_path, fail="yes")
    assert status == 0
    assert "Restarts: 1." in line
    assert "invented biomes (its trial_ticks is 480" in line
    assert "a GPU (none was found)" in line


@pytest.mark.parametrize(
    ("flags", "fail", "cause"),
    [
        (("--invented", 0), "", None),
        (("--invented", 0), "yes", "ValueError: a mistake in the reward"),
        (("--seconds", 60), "", "invented biomes (its trial_ticks is 480"),
    ],
    ids=["sound", "a restart", "a lost part"],
)
def test_a_rehearsal_fails_where_the_hour_would_suffer(tmp_path, flags, fail, cause):
    status, line = last_line(tmp_path, "--rehearse", *flags, fail=fail)
    assert status == bool(cause), line
    assert (cause or "Restarts: 0.") in line


def test_a_rehearsal_must_finish_its_ticks(tmp_path):
    job = make_job(tmp_path, rehearse=True)
    job.status.ticks = 640
    with pytest.raises(RoverError, match="trained 640 of 6,400 ticks"):
        launch.require_success(job)


def test_a_lesser_plan_is_named_with_its_cause(tmp_path):
    def task(job):
        assert job.device == "cpu", "no memory"

    supervised(tmp_path, task, "cuda", 1)
    assert str(shortfalls).startswith("the GPU (a worker failed: it raised AssertionError: no mem")


def test_a_worker_can_name_a_lost_part(tmp_path):
    job = make_job(tmp_path)
    assert "Did without: nothing." in launch.summary(job.status)
    for _ in range(2):
        isolated(lambda: shortfalls.note("CUDA graphs"), 60)
    assert "Did without: CUDA graphs." in launch.summary(job.status)
    assert shortfalls.has_fault


def test_no_recipe_holds_a_rehearsal():
    assert "rehearse" not in recipe.values_of(Settings(rehearse=True))
    with pytest.raises(RoverError, match="cannot be in a recipe"):
        recipe.typed({"rehearse": True})
