import base64
import html
import json
import logging
import os
import re
import shlex
import signal
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import ROOT, run, session_of, wait_until

import rover
from rover.experiment import commands, page, plan
from rover.experiment.__main__ import experiment
from rover.experiment.options import Options
from rover.experiment.sources import Sources
from rover.run import recipe
from rover.run.checkpoint import Checkpoint, checkpoint_path
from rover.sim import custom
from rover.sim.biomes.known import KNOWN
from rover.system import flags as command_line
from rover.system.errors import RoverError
from rover.trials import contest
from rover.trials.statistics import Comparison

# Scripts that keep the real ones' files and exit statuses. A policy scores 200 m times its gamma.
# --invented trades known biomes for new ones.
# Three values of --epochs make a run fail, learn nothing, or edit the code half way through.
TRAIN = """
import json, sys, time
from dataclasses import replace
from pathlib import Path
import numpy as np, safetensors.numpy
import reward
from rover.run import recipe
from rover.run.checkpoint import UNCHANGED, Checkpoint, Kept
from rover.training.settings import Settings

with Path(__file__).with_name("calls").open("a") as calls:
    print("train", file=calls)
layers = recipe.requested()
settings, start = recipe.resolve(*layers), Checkpoint({}, {})
path = settings.output / "checkpoint.safetensors"
if settings.resume:
    start = Checkpoint.load(path)
    settings = recipe.resumed(start.settings, start.budget_left, *layers)
if settings.epochs == 2 and settings.seed == 2:
    sys.exit("error: training cannot go on: no finite gradient")
learns = settings.epochs != 3
kept = Kept.PROVEN if learns else Kept.UNPROVEN
skill = 200 * settings.gamma + settings.seed / 10 + reward.BONUS if learns else 80.15
if start.state and start.state["actor.weight"][0] == np.float32(skill):
    print(UNCHANGED, file=sys.stderr)
new = skill + 50 * (settings.invented - Settings.invented)
known = skill - (new - skill) / 2
saved = replace(start.extended(settings), state={"actor.weight": np.float32([known, new])})
if settings.epochs == 4 and not settings.resume:
    replace(saved, ticks=saved.tick_budget + 5).save(path)
    Path(reward.__file__).write_text("BONUS = 1000")
    time.sleep(60)
replace(saved, ticks=saved.tick_budget + 9, finished=True, kept=kept).save(path)
safetensors.numpy.save_file(saved.state, settings.output / "policy.safetensors")
lines = [{"seconds": n, "ticks": n * 10**6, "score": skill * n / 2} for n in (1, 2)]
(settings.output / "metrics.jsonl").write_text("\\n".join(map(json.dumps, lines)))
sys.exit(0 if learns else "error: this run learned nothing in 50,000,000 ticks")
"""
EVALUATE = """
import json, struct, sys
with open(__file__.replace("evaluate.py", "calls"), "a") as calls:
    print("evaluate", file=calls)
skills = struct.unpack("2f", open(sys.argv[1], "rb").read()[-8:])
skill = skills[sys.argv[6] != "train"]
print(json.dumps({"scores": [skill + (-1) ** world * 50 for world in range(int(sys.argv[3]))]}))
"""


@pytest.fixture
def scripts(tmp_path, monkeypatch):
    folder = tmp_path / "scripts"
    folder.mkdir()
    for name, text in (("train", TRAIN), ("evaluate", EVALUATE), ("reward", "BONUS = 0")):
        (folder / f"{name}.py").write_text(text)
    monkeypatch.setattr(rover, "SCRIPTS", folder)
    monkeypatch.setattr(plan, "usable_cores", lambda: 4)
    monkeypatch.setattr(commands, "has_gpu", lambda: False)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir(tmp_path)
    return folder


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr(page, "render", lambda table: "")


def options(line):
    return command_line.parse(Options, shlex.split(line))


def calls(scripts):
    """Trainings and scorings since the last look."""
    words = (scripts / "calls").read_text().split()
    (scripts / "calls").write_text("")
    return words.count("train"), words.count("evaluate")


def column(table, index):
    return [row[table.headings.index(index)] for row in table.rows()]


def recipe_scores(random, seeds, spread=3.0, loss=0.0, outliers=0.0, worlds=64):
    """[seeds, worlds] around 0 - `loss`. The mean's noise from worlds is that of 2,048 of them."""
    skill = random.normal(-loss, spread, seeds) - 30 * (
        (random.random(seeds) < outliers) - outliers
    )
    own_taste, luck = random.normal(0, 15, worlds), random.normal(0, 32, (seeds, worlds))
    return skill[:, None] + (own_taste + luck) * (worlds / 2048) ** 0.5


def share_called(verdicts, base, other, tries=2000, variants=1):
    random, called = np.random.default_rng(0), 0
    for _ in range(tries):
        difficulty = random.normal(200, 88, 64)
        first = difficulty + recipe_scores(random, **base)
        called += any(
            Comparison.of(first, difficulty + recipe_scores(random, **other), variants).verdict
            in verdicts
            for _ in range(variants)
        )
    return called / tries


@pytest.mark.parametrize(
    ("base", "other", "most"),
    [
        ({"seeds": 2}, {"seeds": 2}, 0.01),
        ({"seeds": 5}, {"seeds": 5}, 0.01),
        ({"seeds": 5, "spread": 20}, {"seeds": 5, "spread": 20}, 0.035),
        ({"seeds": 3, "outliers": 0.1}, {"seeds": 3, "outliers": 0.1}, 0.01),
        ({"seeds": 3}, {"seeds": 3, "spread": 12}, 0.04),
        ({"seeds": 5}, {"seeds": 2, "spread": 12}, 0.05),
        ({"seeds": 5}, {"seeds": 5, "outliers": 0.1}, 0.025),
        ({"seeds": 15}, {"seeds": 15, "outliers": 0.1}, 0.04),
    ],
)
def test_equally_good_recipes_are_seldom_called_different(base, other, most):
    assert share_called({"better", "worse"}, base, other) <= most


def test_many_variants_share_one_chance_of_a_false_alarm():
    alike = {"seeds": 5, "spread": 20}
    assert share_called({"better", "worse"}, alike, alike, 400, variants=8) <= 0.035


@pytest.mark.parametrize(
    ("seeds", "loss", "outliers", "least"),
    [(3, 20, 0, 0.95), (5, 10, 0, 0.8), (3, 130, 0.1, 0.99)],
)
def test_a_real_loss_is_called_worse(seeds, loss, outliers, least):
    base = {"seeds": seeds, "outliers": outliers}
    assert share_called({"worse"}, base, base | {"loss": loss}, 400) >= least


def test_the_draw_of_worlds_counts_however_well_the_seeds_agree():
    random = np.random.default_rng(1)
    base, gains = np.full((20, 32), 200.0), random.normal(0, 50, 32)
    gains += 10 - gains.mean()
    comparison = Comparison.of(base, base + gains)
    reach = np.hypot(2.0395 * gains.std(ddof=1) / 32**0.5, 1.96 * 6 * (2 / 20) ** 0.5)
    assert comparison.interval == pytest.approx((10 - reach, 10 + reach), abs=0.01)
    assert comparison.seeds_needed() is None
    assert comparison.seeds_needed(worlds_too=False) == 21


def test_the_seeds_asked_for_show_the_difference_about_four_times_in_five():
    base = np.tile([[-3.0], [0.0], [3.0]], 64)
    seeds = Comparison.of(base, base - 6).seeds_needed()
    assert 0.7 < share_called({"worse"}, {"seeds": seeds}, {"seeds": seeds, "loss": 6}, 400) < 0.92


def test_identical_runs_and_single_seeds_give_no_verdict():
    same = Comparison.of(np.ones((3, 8)), np.ones((3, 8)))
    assert (same.verdict, same.difference, same.seeds_needed()) == ("cannot tell", 0, None)
    single = Comparison.of(np.zeros((1, 8)), np.full((3, 8), 100))
    assert (single.verdict, single.interval, single.difference) == ("cannot tell", None, 100)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "give variants"),
        ("base", "NAME=FLAGS"),
        ("a= a=", "two variants are named 'a'"),
        ("a= ../b=", "cannot name"),
        ("a= 'b\nc='", "cannot name"),
        (f"a= {'я' * 101}=", "longer than"),
        ("a= 'b=--gama 0.9'", "variant 'b': train.py cannot"),
        ("a= 'b=--gamma 2'", "variant 'b': --gamma must be"),
        ("a= 'b=--gamma \"'", "cannot read the flags"),
        ("a= 'b=--segment 7'", "must divide a trial's 900"),
        ("a= 'b=--seed 4'", "give the experiment --seeds"),
        ("a= --common='--ticks 5'", "--common: --ticks is not a variant's"),
        ("a= 'b=--recipe absent.toml'", "no such file"),
        ("a= 'b=--init absent'", "not a weights file"),
        ("a= 'b=--device cuda'", "no usable GPU"),
        ("a= b=@absent", "not a variant's folder"),
        ("a= --start absent", "no checkpoint"),
        ("a= --ticks 5 --seconds 5", "not both"),
        ("a= --seconds 0", "--seconds must be"),
        ("a= --seeds 1 1", "each of them once"),
        ("a= --splits fold-d", "unknown split"),
        ("a= --splits train novel", "final reports"),
        ("a= --splits novel-closed", "final reports"),
        ("--grid gamma=0.9,x", "variant 'gamma=x'"),
        ("--grid " + " ".join(f"{name}=0,1,2,3,4,5,6,7,8,9" for name in "abcdefghij"), "at most"),
    ],
)
def test_a_mistake_is_named_before_any_work(scripts, line, message):
    with pytest.raises(RoverError, match=message):
        experiment(options(line))
    assert os.listdir() == ["scripts"]


def test_only_the_contests_unseen_split_is_held_out(scripts, monkeypatch):
    monkeypatch.setattr(contest, "installed_packages", lambda: [contest.SIMULATOR])
    with pytest.raises(RoverError, match="final reports"):
        plan.make_plan(options("a= --splits unseen"))
    ours = plan.make_plan(options("a= --splits unseen --common='--simulator embedded'"))
    assert ours.simulator == "embedded"


def test_checking_loads_no_torch():
    check = "from rover.experiment.__main__ import *; make_plan(Options(('a=--device cpu',)))"
    assert run("-c", f"{check}; print('torch' in sys.modules)").stdout == "False\n"


def test_flags_override_recipes_and_a_grid_builds_on_the_base(scripts):
    Path("r.toml").write_text("seed = 9\nseconds = 60\nworkers = 3\nclip = 0.1\nslots = 99")
    line = "'a=--recipe r.toml --gamma 0.5' --grid gamma=0.9,0.8"
    line += " --grid muon_rate=0.1,0.2 --common='--slots 8'"
    made = plan.make_plan(options(line)).variants
    assert made[2].name == "gamma=0.9,muon-rate=0.2"
    rates = [(one.settings.gamma, one.settings.muon_rate) for one in made[1:]]
    assert rates == [(0.9, 0.1), (0.9, 0.2), (0.8, 0.1), (0.8, 0.2)]
    found = {(s.clip, s.slots, s.workers, s.ticks) for s in (one.settings for one in made)}
    assert found == {(0.1, 8, 1, 5e7)}


@pytest.mark.parametrize(
    ("flags", "gpu", "expected"),
    [
        ("", False, (4, 1, "cpu")),
        ("--seconds 120", False, (1, 4, "cpu")),
        ("--at-once 2", False, (2, 2, "cpu")),
        ("--common='--workers 2'", False, (2, 2, "cpu")),
        ("", True, (1, 4, "cuda")),
        ("--common='--device cpu'", True, (4, 1, "cpu")),
    ],
)
def test_runs_fill_the_machine(scripts, monkeypatch, flags, gpu, expected):
    monkeypatch.setattr(commands, "has_gpu", lambda: gpu)
    made = plan.make_plan(options(f"a= {flags}"))
    settings = made.variants[0].settings
    assert (made.at_once, settings.workers, settings.device) == expected


def test_a_folder_stands_for_all_that_decides_its_runs(scripts):
    def folder(flags=""):
        return plan.make_plan(options(f"'a=--recipe r.toml' {flags}")).variants[0].folder

    Path("r.toml").write_text("init = 'weights'")
    Path("weights").write_text("1")
    (scripts / "ideas").mkdir()
    (scripts / "ideas" / "first.py").write_text("from . import second")
    (scripts / "reward.py").write_text("def late():\n    import ideas.first")
    seen = [folder(), folder("--ticks 9"), folder("--at-once 1"), folder("--common='--clip 0.1'")]
    (scripts / "unused.py").write_text("x = 1")
    (scripts / "reward.py").write_text("def late():  # a comment\n\n    import ideas.first")
    assert folder("--seeds 7 --trials 9 --splits unseen") == seen[0]
    for path, text in (("weights", "2"), ("r.toml", ""), ("scripts/ideas/second.py", "x = 1")):
        Path(path).write_text(text)
        seen.append(folder())
    assert len(set(seen)) == len(seen)


def test_the_real_reward_and_physics_count_as_code_and_the_report_does_not():
    files = Sources().of_script("train.py")
    assert {"agent.py", "rover/training/reward.py", "rover/sim/physics/tick.py"} <= files.keys()
    assert not any(name.startswith(("rover/report", "rover/experiment")) for name in files)


def test_verdicts_failures_and_the_winner_reach_the_table_and_the_page(scripts):
    name = "_<b>$x^$&"
    line = f"'base=--gamma 0.7' '{name}=--gamma 0.9' 'idle=--epochs 3' 'frail=--epochs 2'"
    table = experiment(options(f"{line} --seeds 1 2 --trials 4"))
    assert column(table, "difference")[:3] == ["", "+40.0", "-60.0"]
    assert column(table, "by seed")[3] == "195.1 failed"
    assert column(table, "verdict")[:3] == ["base", "better", "worse"]
    text = Path("runs/experiment.txt").read_text()
    assert "idle never learned: seeds 1 2" in text
    assert "frail, seed 2 FAILED: training cannot go on: no finite gradient" in text
    winner = table.entries[1].folders[0]
    assert shlex.split(text.splitlines()[-1])[-2:] == ["--recipe", str(winner.absolute())]

    source = Path("runs/experiment.html").read_text()
    assert "<b>" not in source and f"<td>{name}</td>" in html.unescape(source)
    (picture,) = re.findall(r'(?:src|href)="([^"]*)"', source)
    assert base64.b64decode(picture.removeprefix("data:image/png;base64,"))[1:4] == b"PNG"
    figure = page.curves(table)
    assert figure.legends[0].get_texts()[1].get_text() == name
    assert figure.axes[0].lines[2].get_ydata()[-1] == pytest.approx(140.15)

    table.entries[1].failures.append("a third seed")
    assert next(table.conclusion()).startswith("base stands")

    assert calls(scripts) == (8, 14)
    experiment(options(f"{line} --seeds 1 2 --trials 2"))
    assert calls(scripts) == (1, 0)  # the run that failed


def test_the_verdict_weighs_known_biomes_and_new_ones(scripts, no_page):
    def verdicts(variants):
        table = experiment(options(f"base= {variants} --seeds 1 2 --trials 4"))
        return table, column(table, "verdict")[1]

    table, verdict = verdicts("'plain=--invented 0'")
    known, new = (np.diff(np.float64(column(table, split))) for split in ("train", "screen"))
    assert (known, new, verdict) == (pytest.approx(15), pytest.approx(-30), "worse")
    assert "better" not in str(table)

    table, verdict = verdicts("'bold=--invented 0.9' --common='--invented 0'")
    assert (column(table, "difference")[1], verdict[:10]) == ("+22.5", "too costly")
    assert next(table.conclusion()).startswith("base stands")


def test_a_pool_that_one_variant_mixes_in_is_scored_for_all(scripts, monkeypatch):
    monkeypatch.setattr(custom, "POOLS", {"tar": [KNOWN[0]]})
    made = plan.make_plan(options("a= 'b=--mix tar 0.4'"))
    assert made.shares == pytest.approx({"train": 0.2, "screen": 0.4, "tar": 0.4})
    made = plan.make_plan(options("a= --splits train fold-a --splits tar"))
    assert made.shares == pytest.approx(dict.fromkeys(("train", "fold-a", "tar"), 1 / 3))


def test_edited_code_is_trained_anew_and_can_be_compared_with_the_old(scripts, no_page, caplog):
    caplog.set_level(logging.INFO)
    old = experiment(options("base= --seeds 1 --trials 2")).entries[0].variant.folder
    (scripts / "reward.py").write_text("BONUS = 30")
    assert column(experiment(options("base= --seeds 1 --trials 2")), "overall") == ["225.1"]
    assert (
        f"changes to reward.py. To compare with its earlier runs, add before=@{old}" in caplog.text
    )
    assert calls(scripts) == (2, 4)

    (scripts / "evaluate.py").write_text(EVALUATE + "pass")
    table = experiment(options(f"before=@{old} base= --seeds 1 --trials 2"))
    assert column(table, "difference") == ["", "+30.0"]
    assert calls(scripts) == (0, 4)
    for flags, message in (("--seeds 2", "no finished run"), ("--ticks 9", "had the budget")):
        with pytest.raises(RoverError, match=message):
            experiment(options(f"before=@{old} base= {flags}"))


def test_an_edit_stops_the_experiment_and_undoing_it_resumes_the_run(scripts, no_page):
    line = "'a=--epochs 4' --seeds 1 --trials 2"
    with pytest.raises(RoverError, match=r"reward\.py was edited"):
        experiment(options(line))
    (scripts / "reward.py").write_text("BONUS = 0")
    table = experiment(options(line))
    assert column(table, "overall") == ["195.1"]
    assert list(table.notes()) == ["a was resumed: seed 1"]


def test_a_run_whose_policy_was_replaced_is_set_aside(scripts, no_page):
    line = "a= --seeds 1 --trials 2"
    (folder,) = experiment(options(line)).entries[0].folders
    (folder / "policy.safetensors").write_text("another")
    assert column(experiment(options(line)), "overall") == ["195.1"]
    assert Path(f"{folder}.earlier-1", "policy.safetensors").read_text() == "another"


def test_variants_continue_from_a_start_with_its_settings(scripts, no_page):
    Path("start").mkdir()
    settings = {"gamma": 0.5, "leave_out": "fold-a", "seed": 7}
    start = Checkpoint({"actor.weight": np.float32([100.1])}, settings, ticks=1000, finished=True)
    start.save(checkpoint_path(Path("start")))
    line = "a= 'b=--gamma 0.6 --leave-out None' --start start --ticks 500 --seeds 1 --trials 2"
    table = experiment(options(line))
    saved = [Checkpoint.load(checkpoint_path(entry.folders[0])) for entry in table.entries]
    found = [(one.tick_budget, *map(one.settings.get, settings)) for one in saved]
    assert found == [(1500, 0.5, "fold-a", 1), (1500, 0.6, None, 1)]
    assert list(table.notes()) == ["a never beat its start: seed 1"]


def test_a_real_experiment_stops_with_no_process_left_and_goes_on(tmp_path):
    flags = ["-m", "rover.experiment", "a=--gamma 0.9", "--seeds", "3", "--ticks", "3e4"]
    flags += ["--trials", "8", "--output", str(tmp_path)]
    flags += ["--common=--slots 8 --minibatches 2 --invented 0 --device cpu"]
    process = psutil.Popen([sys.executable, *flags], cwd=ROOT, start_new_session=True)
    try:
        wait_until(lambda: any(tmp_path.glob("*/seed-3/checkpoint.safetensors")))
        with pytest.raises(RoverError, match="another run"):
            experiment(Options(("b=--device cpu",), output=tmp_path))
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
        wait_until(lambda: not session_of(process))
    finally:
        for stray in session_of(process):
            stray.kill()

    printed = run(*flags).stdout
    assert "a was resumed: seed 3" in printed
    folder = Path(shlex.split(printed.splitlines()[-1])[-1])
    assert (recipe.read(folder)["gamma"], recipe.read(folder)["seed"]) == (0.9, 3)
    scores, _ = json.loads((folder / "result.json").read_text())["scores"].values()
    assert len(scores) == 8 and f" {np.mean(scores):.1f} " in printed
