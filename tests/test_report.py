import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import EMBEDDED, lively_policy, on_platform, run
from PIL import Image

from benchmarks import ceiling
from rover.courses import Courses
from rover.errors import RoverError
from rover.report import replay
from rover.report.__main__ import Options, write_report
from rover.report.biomes import by_biome
from rover.report.page import render
from rover.report.trace import record
from rover.scoring import PolicyDriver, play

COURSES = Courses("embedded")


@pytest.fixture(scope="module")
def trials():
    return record(lively_policy(), COURSES, range(8))


def test_traces_account_for_the_score_the_clock_and_every_ending(trials):
    scores = play(partial(PolicyDriver, lively_policy()), EMBEDDED, range(8))
    assert [trial.score for trial in trials] == scores.tolist()
    totals = by_biome(trials).values()
    assert sum(biome.seconds for biome in totals) == pytest.approx(8 * 120)
    failures = [failure for trial in trials for failure in trial.failures]
    assert sum(biome.endings.total() for biome in totals) == len(failures) > 0
    assert {failure.cause for failure in failures} <= {
        "stuck",
        "bad landing",
        "rollover",
        "fall",
        "empty battery",
    }


def test_file_names_stay_text_in_the_page(trials):
    page = render(Path("<script>alert(1)</script>{{ 7 * 7 }}"), COURSES, 0, trials[:1], [])
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)&lt;/script&gt;{{ 7 * 7 }}" in page


def test_a_runs_report_is_one_self_contained_page(finished_run, tmp_path):
    write_report(Options(finished_run, tmp_path / "report.html", trials=2))
    page = (tmp_path / "report.html").read_text()
    for heading in (
        "Learning curve",
        "Spread of scores",
        "Where the metres go",
        "The worst worlds",
    ):
        assert heading in page
    assert set(re.findall(r'(?:src|href)="(.{10})', page)) == {"data:image"}


def test_a_report_on_the_contests_simulator_leaves_out_biomes(policy_file, tmp_path):
    run(
        "-m",
        "rover.report",
        policy_file,
        "--trials",
        1,
        "--output",
        tmp_path / "r.html",
        env=on_platform(),
    )
    page = (tmp_path / "r.html").read_text()
    assert "contest simulator" in page
    assert "Where the metres go" not in page


def test_a_report_never_overwrites_a_policy(policy_file):
    with pytest.raises(RoverError, match=r"must name a \.html file"):
        write_report(Options(policy_file, policy_file))


def test_a_replay_shows_the_trial_that_the_report_scored(trials, policy_file, tmp_path, capsys):
    trial = max(trials, key=lambda trial: len(trial.failures))
    replay.write_replay(replay.Options(policy_file, trial.world, tmp_path / "a.gif", speed=100))
    assert f"scores {trial.score:.1f} m" in capsys.readouterr().out
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.n_frames >= 10 + len(trial.failures) - 1
        first = np.asarray(gif.convert("RGB"))
        gif.seek(gif.n_frames - 1)
        assert (np.asarray(gif.convert("RGB")) != first).any()


def test_the_search_outdrives_a_clumsy_policy_from_the_moment_that_it_copied():
    moments = ceiling.find_moments(lively_policy(), 64)
    moment = next(found[0] for (kind, _), found in moments.items() if kind == "stretch")
    assert moment.x[0] == pytest.approx(moment.rover["x"][0])
    reached = list(ceiling.search(moment, 30))
    assert reached[0] == pytest.approx(moment.x[0], abs=3)
    assert reached[-1] > moment.x[:31].max()
