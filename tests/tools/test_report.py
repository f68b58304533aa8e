import csv
import html
import json
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from helpers import EMBEDDED, ROOT, lively_policy, on_platform, run
from PIL import Image

from benchmarks import ceiling
from rover import rules
from rover.report import __main__ as report
from rover.report import plots, replay, trace
from rover.report.__main__ import Options, write_report
from rover.report.biomes import by_biome
from rover.report.page import render
from rover.report.table import ACTION_COLUMNS, SENSOR_COLUMNS
from rover.report.trace import Course, Failure, Trial, Zone, record
from rover.run.logger import METRICS_NAME
from rover.sim import custom
from rover.sim.biome import Clock, Effect, Phase, heater, speed
from rover.sim.biomes.known import FIRM
from rover.sim.biomes.splits import pool_of
from rover.sim.display.readout import macro_name
from rover.sim.formula import above
from rover.system.errors import RoverError
from rover.system.plotting import own_settings
from rover.trials.courses import Courses
from rover.trials.runner import TrialRunner
from rover.trials.scoring import PolicyDriver, play

AWKWARD_NAME = '=1+$\\oops$, "Я"'
COURSES = Courses("embedded")


@pytest.fixture(scope="module")
def trials():
    return record(lively_policy(), COURSES, range(8))


@pytest.fixture
def own_split(monkeypatch):
    """The user's pool. Both it and its biome have awkward names."""
    monkeypatch.setitem(custom.POOLS, "-my pool", [replace(FIRM, name=AWKWARD_NAME)])
    yield "-my pool"
    pool_of.cache_clear()


def page_of(trials, name="policy", courses=COURSES):
    return render(Path(name), 0, {"some": [one.score for one in trials]}, {courses: trials}, [])


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_traces_account_for_the_score_the_clock_and_every_ending(trials):
    scores = play(partial(PolicyDriver, lively_policy()), EMBEDDED, range(8))
    assert [trial.score for trial in trials] == scores.tolist()
    totals = by_biome(trials).values()
    assert sum(biome.seconds for biome in totals) == pytest.approx(8 * 120)
    failures = [failure for trial in trials for failure in trial.failures]
    assert sum(len(one) for biome in totals for one in biome.endings.values()) == len(failures) > 0
    assert {failure.cause for failure in failures} <= {
        "stuck",
        "bad landing",
        "rollover",
        "fall",
        "empty battery",
    }


def made_up_trial(*attempts):
    """Plain ground, then Trap from 10 to 20 m. Each attempt is (metres, speed, cause or None)."""
    zones = [Zone("Plain", 0, 10), Zone("Trap", 10, 20), Zone("Beyond", 20, 99)]
    x, habits, failures = [], [], []
    for metres, pace, cause in attempts:
        path = np.linspace(1, 1 + metres, round(metres / pace / trace.DECISION_SECONDS) + 1)[1:]
        x += list(path)
        habits += [[pace] + [0] * (len(trace.HABITS) - 1)] * len(path)
        if cause:
            failures.append(Failure(len(x) * trace.DECISION_SECONDS, x[-1], cause, zones[1]))
    progress = np.array(habits)[:, 0] * trace.DECISION_SECONDS
    return Trial(0, max(x), np.array(x), progress, np.array(habits), failures, Course(zones, []))


def test_the_metres_of_attempts_that_did_not_score_are_lost_to_endings():
    early = made_up_trial((12, 3, "rollover"), (28, 3, None))
    late = made_up_trial((16, 3, "rollover"), (4, 3, None))
    totals = by_biome([early, late])
    assert next(iter(totals)) == "Trap"
    assert [totals[name].lost for name in ("Trap", "Plain")] == pytest.approx([12 + 4, 0], abs=1e-6)
    assert [len(totals[name].crossings) for name in ("Trap", "Plain")] == [1, 3]


def test_a_flat_battery_is_charged_to_the_biome_that_drained_it():
    trial = made_up_trial((28, 3, "empty battery"), (5, 3, None))
    trial.failures[0] = replace(trial.failures[0], zone=trial.course.zones[2])
    trial.habits[:, 2] = np.interp(trial.x, (0, 10, 20, 29), (60, 55, 5, 0))
    totals = by_biome([trial])
    assert [name for name in totals if totals[name].endings] == ["Trap"]


def test_a_slow_biome_loses_what_the_anchors_pace_would_have_driven():
    trial = made_up_trial((28, 3, None))
    trial.progress[(trial.x >= 10) & (trial.x < 20)] /= 2
    assert by_biome([trial])["Trap"].lost_to_slowness == pytest.approx(5, abs=0.3)


def test_advice_needs_a_clear_difference_and_enough_attempts():
    def advice(count, pace):
        trials = [made_up_trial((12, 3, "fall"), (28, pace, None))] * count
        return next(by_biome(trials)["Trap"].contrasts()).advice

    assert [advice(9, 1.5), advice(9, 2.9), advice(2, 1.5)] == [["less speed"], [], None]


def test_the_manuals_biome_is_explained_as_the_manual_says(reference, tmp_path, monkeypatch):
    scope = {}
    exec(re.search("```python(.*?)```", (ROOT / "docs/simulator.md").read_text(), re.S)[1], scope)
    monkeypatch.setattr(custom, "POOLS", scope["POOLS"])
    write_report(Options(reference / "policy.safetensors", tmp_path / "r.html", 128, 0, "spring"))
    pool_of.cache_clear()
    first = (tmp_path / "r.html").read_text().split("<h3>")[1]
    assert re.match("Spring.*?bad landing.*?Try[^.]*less speed", first, re.S)


def test_the_report_finds_the_habit_that_a_biome_punishes(monkeypatch):
    trap = replace(FIRM, name="Trap", on_body=(Effect(fixed_drain=30 * heater),))
    monkeypatch.setitem(custom.POOLS, "trap", [trap])
    heats = np.arange(32) % 2
    monkeypatch.setattr(trace, "PolicyDriver", lambda _: lambda runner: np.where(heats, 16, 1))
    played = record(None, Courses("embedded", "trap"), range(32))
    pool_of.cache_clear()
    name, totals = next(iter(by_biome(played).items()))
    contrast = next(totals.contrasts())
    assert (name, contrast.cause) == ("Trap", "empty battery")
    assert "less heater" in contrast.advice
    assert "less heater" in page_of(played)


@pytest.fixture(scope="module")
def first_gap():
    """A course whose first gap begins its zone, with the gap's near and far edge."""
    runner = TrialRunner(EMBEDDED(32))
    runner.start_trials(range(32))
    worlds = runner.simulator.worlds
    slot = np.flatnonzero(worlds["gap_count"])[0]
    gap = worlds["gaps"][slot, 0]
    assert gap["start"] == worlds["zones"]["start"][slot, gap["zone"]]
    return Course.of(runner.simulator, slot), gap["start"], gap["start"] + gap["width"]


def test_a_failure_at_a_gap_is_charged_to_the_gap(first_gap):
    course, near, far = first_gap
    before = next(zone.biome for zone in course.zones if zone.end == near)
    for ending, x, farthest, expected in (
        ("stuck", near - 1.5, near - 1.5, ("Gaps", True)),  # on the ramp
        ("stuck", near - 6, near - 0.5, ("Gaps", True)),  # rolled back off it
        ("fall", near + 1, near + 1, ("Gaps", True)),
        ("bad landing", far + 3, far + 3, ("Gaps", True)),
        ("stuck", far + 3, far + 3, ("Gaps", False)),  # it had landed well
        ("bad landing", far + 8, far + 8, ("Gaps", False)),
        ("stuck", near - 6, near - 6, (before, False)),
    ):
        failure = course.failure(ending, 30.0, x, farthest)
        assert (failure.zone.biome, failure.at_gap) == expected, failure
    assert [course.zone_at(near - metres).biome for metres in (6, 1.5)] == [before, "Gaps"]


def test_played_failures_are_at_a_gap_only_if_that_attempt_came_to_one():
    played = record(lively_policy(), Courses("embedded", "fold-c"), range(48))
    on_ramps = 0
    for trial in played:
        start = 0
        for failure in trial.failures:
            end = round(failure.seconds / trace.DECISION_SECONDS)
            farthest, start = trial.x[start:end].max(), end
            if not any(gap.start <= farthest <= gap.end + 5 for gap in trial.course.gaps):
                assert not failure.at_gap
            edges = [zone.start for zone in trial.course.zones if zone.biome == "Gaps"]
            if any(edge - 2 < failure.x < edge for edge in edges):
                assert "at a gap in Gaps" in str(failure)
                on_ramps += 1
    assert on_ramps


def test_the_losses_have_a_panel_for_each_one_that_the_run_logged():
    line = {"seconds": 1, "ticks": 1, "score": 5}
    older = [line | {"kl": 0.5, "value_loss": None}, line | {"seconds": 2, "kl": 0.25}]
    with own_settings():
        assert plots.losses([line]) is None
        (panel,) = plots.losses(older).axes
    assert panel.get_title().startswith("KL")
    assert panel.lines[0].get_xydata().tolist() == [[1, 0.5], [2, 0.25]]


def test_every_loss_panel_is_a_key_that_training_logs(finished_run):
    with own_settings():
        assert len(plots.losses(report.sound_metrics(finished_run / METRICS_NAME)).axes) == 6


def test_the_page_ignores_the_users_matplotlib_settings(trials):
    page = partial(page_of, trials[:1])
    usual = page()
    with matplotlib.rc_context({"text.usetex": True, "savefig.bbox": "tight", "figure.dpi": 7}):
        assert page() == usual


def test_damaged_metrics_get_a_message_and_the_sound_lines_are_drawn(policy_file, tmp_path, capsys):
    sound = {"seconds": 10**29, "ticks": 1, "score": "x", "kl": 10**25, "entropy": float("nan")}
    damage = b'\n{"score": 6}\n\0\xff\n[]\n{"seconds": 2, "ti'
    (tmp_path / METRICS_NAME).write_bytes(json.dumps(sound).encode() + damage)
    write_report(Options(tmp_path, tmp_path / "r.html", trials=1))
    assert "Left out 4 damaged lines" in capsys.readouterr().err
    assert "<h2>Losses" in (tmp_path / "r.html").read_text()


def test_a_crashed_helper_gets_a_message_and_the_old_report_stays(
    policy_file, tmp_path, monkeypatch
):
    monkeypatch.setattr(report, "usable_cores", lambda: 2)
    monkeypatch.setattr(trace, "record", lambda *_: os._exit(3))
    (tmp_path / "r.html").write_text("old")
    with pytest.raises(RoverError, match="a helper failed: its process ended with status 3"):
        write_report(Options(policy_file, tmp_path / "r.html", trials=1))
    assert (tmp_path / "r.html").read_text() == "old"


def test_file_names_stay_text_in_the_page(trials):
    page = page_of(trials[:1], "<script>alert(1)</script>{{ 7 * 7 }}")
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)&lt;/script&gt;{{ 7 * 7 }}" in page


def test_a_runs_report_is_one_self_contained_page(finished_run, tmp_path):
    write_report(Options(finished_run, tmp_path / "report.html", trials=2))
    page = (tmp_path / "report.html").read_text()
    for heading in (
        "Learning curve",
        "Losses",
        "Spread of scores",
        "Where the metres go",
        "The worst worlds",
    ):
        assert heading in page
    assert set(re.findall(r'(?:src|href)="(.{10})', page)) == {"data:image"}


def test_a_report_from_a_notebook_on_the_contests_simulator_has_no_biomes(policy_file, tmp_path):
    (tmp_path / "matplotlibrc").write_text("text.usetex: True\nfigure.dpi: 0.5\n")
    notebook = {"MPLBACKEND": "a_backend_of_the_notebook", "MATPLOTLIBRC": str(tmp_path)}
    flags = "--trials", 1, "--output", tmp_path / "r.html"
    run("-m", "rover.report", policy_file, *flags, env=on_platform() | notebook)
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


def test_a_replay_can_show_a_part_of_the_trial(policy_file, tmp_path):
    replay.write_replay(replay.Options(policy_file, 0, tmp_path / "a.gif", start=2, end=4, speed=5))
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.n_frames == 3  # of 15 decisions
    replay.write_replay(replay.Options(policy_file, 0, tmp_path / "a.csv", start=2, end=2.3))
    assert [row["seconds"] for row in rows_of(tmp_path / "a.csv")] == ["2.000", "2.133", "2.267"]


def test_each_row_holds_what_the_policy_saw_and_what_it_made_of_it(trials, policy_file, tmp_path):
    trial = max(trials, key=lambda trial: len(trial.failures))
    replay.write_replay(replay.Options(policy_file, trial.world, tmp_path / "a.csv"))
    rows = rows_of(tmp_path / "a.csv")
    assert [row["failure"] for row in rows if row["failure"]] == [f.cause for f in trial.failures]
    runner, driver = TrialRunner(EMBEDDED(1)), PolicyDriver(lively_policy())
    runner.start_trials([trial.world])
    for index, row in enumerate(rows):
        sensors = np.zeros(rules.OBS_DIM)
        sensors[list(SENSOR_COLUMNS)] = [row[name] for name in SENSOR_COLUMNS.values()]
        np.testing.assert_allclose(sensors, runner.obs[0], rtol=1e-5)
        assert float(row["seconds"]) == pytest.approx(index * 8 / 60, abs=1e-3)
        assert int(row["attempt"]) == runner.attempts[0]
        assert float(row["x"]) == pytest.approx(runner.x[0], abs=1e-3)
        runner.step(actions := driver(runner))
        assert row["action"] == macro_name(rules.MACROS[actions[0]])
        probabilities = [float(row[name]) for name in ACTION_COLUMNS]
        np.testing.assert_allclose(probabilities, driver.logits[0].softmax(0), rtol=1e-4)
        assert float(row["value"]) == pytest.approx(float(driver.values[0]), rel=1e-4)
    assert runner.trial_over.all()
    assert (SENSOR_COLUMNS[9], SENSOR_COLUMNS[83]) == (
        "sensor_front_wheel_slip",
        "sensor_lidar_survey_6m_flatness",
    )


def test_the_reports_command_replays_the_users_split_and_its_names_stay_text(
    own_split, policy_file, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(policy_file, "-my policy")
    played = record(lively_policy(), Courses("embedded", own_split), range(8))
    trial = max(played, key=lambda trial: trial.score)
    assert AWKWARD_NAME in by_biome([trial])
    page = page_of([trial], "-my policy", Courses("embedded", own_split))
    command = shlex.split(html.unescape(re.search("Watch it: <code>(.*)</code>", page)[1]))
    flags = command[command.index("--world") - 1 :]
    for output in ("a.csv", "a.gif"):
        monkeypatch.setattr("sys.argv", ["replay", *flags, "--output", output, "--speed", "100"])
        replay.main()
        assert f"scores {trial.score:.1f} m" in capsys.readouterr().out
    biomes = {row["biome"] for row in rows_of(tmp_path / "a.csv")}
    assert f"'{AWKWARD_NAME}" in biomes
    assert AWKWARD_NAME not in biomes


def test_a_replay_shows_what_the_hazard_does_and_the_engines_state(
    policy_file, tmp_path, monkeypatch
):
    hazard = Effect(Phase.ON, push=-0.1 * speed, stall=above(speed, 1.0))
    trap = replace(FIRM, name="Trap", clock=Clock(160, 80), on_body=(hazard,))
    monkeypatch.setitem(custom.POOLS, "trap", [trap])
    replay.write_replay(replay.Options(policy_file, 1, tmp_path / "a.csv", "trap"))
    pool_of.cache_clear()
    rows = rows_of(tmp_path / "a.csv")
    pushed = [row for row in rows if float(row["hazard_push"])]
    assert {row["biome"] for row in pushed} == {"Trap"}
    assert len(pushed) < sum(row["biome"] == "Trap" for row in rows)  # the clock is off at times
    for row in pushed:
        expected = -2 * abs(float(row["sensor_vx"]))
        assert float(row["hazard_push"]) == pytest.approx(expected, rel=1e-4)
    stalled = next(index for index, row in enumerate(rows) if float(row["hazard_stall"]))
    assert (rows[1]["engine"], rows[stalled + 1]["engine"]) == ("running", "stopped")


def test_a_printed_command_runs_from_another_folder(trials, policy_file, tmp_path, monkeypatch):
    monkeypatch.chdir(policy_file.parent)
    monkeypatch.setattr("sys.prefix", "the user's own")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    printed = re.search("Watch one: <code>(.*)</code>", page_of(trials, policy_file.name))[1]
    (elsewhere := tmp_path / "elsewhere").mkdir()
    line = html.unescape(printed) + " --output a.csv"
    subprocess.run(line, shell=True, cwd=elsewhere, check=True)
    assert any(row["failure"] for row in rows_of(elsewhere / "a.csv"))


TYPOS = """
import contextlib, io, json, runpy, sys
for module, words in json.loads(sys.argv[1]):
    sys.argv, errors = [module, *words], io.StringIO()
    try:
        with contextlib.redirect_stderr(errors):
            runpy.run_module(module, run_name="__main__")
    except SystemExit as refusal:
        print(json.dumps(refusal.code and f"{errors.getvalue()}{refusal.code}"))
assert not {"torch", "matplotlib"} & sys.modules.keys()
"""


def test_typos_are_refused_before_torch_is_loaded(policy_file, tmp_path):
    policy, missing = str(policy_file), str(tmp_path / "missing")
    typos = [
        (module, words, message)
        for module in ("evaluate", "rover.report", "rover.report.replay")
        for words, message in (
            ([policy, "--tirals", "3"], "--tirals"),
            ([policy, "--split", "unsen"], "did you mean 'unseen'"),
            ([missing], "missing: no such file"),
        )
    ] + [
        ("evaluate", [policy, missing], "missing: no such file"),
        ("evaluate", [policy, "--seed", "1", "--seed=2"], "give one"),
        ("rover.report.replay", [policy, "--to", "1", "--to=2"], "give one"),
        ("evaluate", [policy, "--trials", "0"], "--trials must be"),
        ("rover.report", [policy, "--output", "a.htm"], "must name a .html file"),
        ("rover.report.replay", [policy, "--output", "a.png"], ".gif or .csv"),
        ("rover.report.replay", [policy, "--from", "nan"], "--from must be from 0 to 120"),
        ("rover.report.replay", [policy, "--to", "121"], "--to must be from 0 to 120"),
        ("rover.report.replay", [policy, "--to", "9", "--to=12"], "--to=12 conflict"),
        ("rover.report.replay", [policy, "--from", "9", "--to", "3"], "must come before"),
    ]
    answers = run("-c", TYPOS, json.dumps([typo[:2] for typo in typos])).stdout.splitlines()
    for (*_, message), answer in zip(typos, answers, strict=True):
        assert message in json.loads(answer)


def test_the_search_outdrives_a_clumsy_policy_from_the_moment_that_it_copied():
    moments = ceiling.find_moments(lively_policy(), 64)
    moment = next(found[0] for (kind, _), found in moments.items() if kind == "stretch")
    assert moment.x[0] == pytest.approx(moment.rover["x"][0])
    reached = list(ceiling.search(moment, 30))
    assert reached[0] == pytest.approx(moment.x[0], abs=3)
    assert reached[-1] > moment.x[:31].max()


def test_biomes_that_share_a_name_are_reported_apart(monkeypatch):
    monkeypatch.setattr(custom, "POOLS", {"namesakes": [FIRM, replace(FIRM, grip=0.9)]})
    trials = record(lively_policy(), Courses("embedded", "namesakes"), range(8))
    between = {zone.biome for trial in trials for zone in trial.course.zones[1::3]}
    assert between == {"Firm (2)", "Firm (3)"}
