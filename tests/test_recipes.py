"""Flags, and recipes as people save them."""

import math
import re
import tomllib
from dataclasses import fields, replace

import pytest
from helpers import TRAIN, make_job, run

from rover.errors import RoverError
from rover.training import recipe
from rover.training.settings import Settings

CLEAN = 'seconds = 3540.0\nmuon_rate = 0.01\nslots = 64\nprecision = "float32"\n'


def settings_for(*flags):
    return recipe.resolve(*recipe.requested(list(map(str, flags))))


@pytest.fixture
def following(tmp_path):
    def settings(text, *flags):
        path = tmp_path / "my recipe.toml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return replace(settings_for("--recipe", path, *flags), recipe=None)

    return settings


def test_a_runs_recipe_holds_every_setting_and_gives_them_back(finished_run):
    asked = (
        "--ticks",
        4e4,
        "--workers",
        1,
        "--slots",
        16,
        "--minibatches",
        2,
        "--gamma",
        0.9,
        "--output",
        finished_run,
    )
    expected = settings_for(*asked)
    assert replace(settings_for("--recipe", finished_run), recipe=None) == expected
    written = tomllib.loads((finished_run / "recipe.toml").read_text())
    chosen = {one.name for one in fields(Settings) if getattr(expected, one.name) is not None}
    assert written.keys() == chosen - {"resume", "evaluate"}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("muon_rate", "muon-rate"),
        CLEAN.replace("muon_rate", "--muon-rate"),
        CLEAN.replace("3540.0", "3540"),
        CLEAN.replace("64", "64.0"),
        CLEAN.replace("0.01", "1e-2  # calmer").strip(),
    ],
)
def test_a_recipe_as_people_save_it_gives_the_same_run(following, text):
    assert repr(following(text)) == repr(following(CLEAN))
    assert following(text) == Settings(muon_rate=0.01, slots=64, precision="float32")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("muon_rat = 0.1", "unknown setting 'muon_rat': did you mean 'muon_rate'"),
        ("Gamma = 0.9", "did you mean 'gamma'"),
        ('precision = "bf16"', "not 'bf16': did you mean 'bfloat16'"),
        ("gamma = 1.5", "gamma must be from 0 to 0.9999, not 1.5"),
        ('gamma = "0.9"', "gamma must be a number, not '0.9'"),
        ("gamma = true", "gamma must be a number"),
        ("gamma = 0,9", "not TOML.*line 1"),
        ("slots = 63.7", "whole number, such as 64"),
        ("slots = inf", "slots must be a whole number"),
        ("seconds = inf", "seconds must be a finite number"),
        ("muon-rate = 0.1\nmuon_rate = 0.2", "muon_rate is given twice"),
        ("[ppo]\ngamma = 0.9", r"not under \[ppo\]"),
        ("[mix]\ngamma = 0.9", r"not under \[mix\]"),
        ("[mix]\nunseen = 0.5", "pools of rover/sim/custom.py, not 'unseen'"),
        ("resume = true", "give it as the flag --resume"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        pytest.param("mix = " + "[" * 9999, "not TOML", id="nested"),
        pytest.param("#" * 10**6, "at most 65,536 bytes", id="large"),
    ],
)
def test_a_bad_recipe_is_refused_with_its_name_and_the_cause(following, text, message):
    with pytest.raises(RoverError, match=f"my recipe.toml.*{message}"):
        following(text)


def test_flags_override_a_recipe_even_with_the_default_value(following):
    found = following(CLEAN, f"--muon-rate={Settings.muon_rate}", "--slots", "None")
    assert found == Settings(precision="float32")


def test_seconds_and_ticks_make_one_budget(following):
    def budget(*given):
        settings = following(*given)
        return settings.seconds, settings.ticks

    assert budget("") == (3540, None)
    assert budget("seconds = 60", "--ticks", "1e9") == (math.inf, 1e9)
    assert budget("ticks = 1e9", "--seconds", 60) == (60, None)
    assert budget("", "--seconds", 60, "--ticks", 5) == (60, 5)


def test_a_submitted_recipe_stands_in_for_the_defaults(tmp_path, monkeypatch):
    (tmp_path / "submitted.toml").write_text("gamma = 0.9\nclip = 0.1")
    monkeypatch.setattr(recipe, "SUBMITTED", tmp_path / "submitted.toml")
    assert settings_for("--clip", 0.3) == Settings(gamma=0.9, clip=0.3)


@pytest.mark.parametrize(
    "flags",
    [
        "--seconds 0",
        "--seconds nan",
        "--seconds inf",
        "--ticks 0",
        "--seed -1",
        "--workers 0",
        "--device tpu",
        "--gamma 1.5",
        "--slots 0",
        "--epochs 0",
        "--muon-rate nan",
        "--mix unseen 0.1",
    ],
)
def test_an_invalid_flag_is_named(flags):
    with pytest.raises(RoverError, match=flags.split()[0]):
        settings_for(*flags.split())


@pytest.mark.parametrize("flags", ["--gama 0.9", "--recipe absent.toml", "--init absent"])
def test_a_typo_is_refused_before_torch_loads(flags):
    finished = run("-X", "importtime", TRAIN, *flags.split(), check=False)
    assert finished.returncode
    assert flags.split()[0 if "gama" in flags else 1] in finished.stderr
    assert not re.search(r"\| +torch$", finished.stderr, re.MULTILINE)


def test_a_segment_must_divide_the_trial(tmp_path):
    with pytest.raises(RoverError, match=r"--segment \(32\) must divide a trial's 20"):
        make_job(tmp_path, segment=32)
