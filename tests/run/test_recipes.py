"""Flags, and recipes as people save them."""

import math
import re
import tomllib
from dataclasses import fields, replace
from unittest.mock import Mock

import pytest
from helpers import TRAIN, make_job, run, toy_simulators

from rover.run import launch, recipe
from rover.run.checks import probes
from rover.system.errors import RoverError
from rover.training.envs import Simulators
from rover.training.settings import Settings
from rover.trials.simulator import Spec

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
    expected = settings_for("--ticks", 4e4, "--slots", 16, "--minibatches", 2, "--gamma", 0.9)
    found = settings_for("--recipe", finished_run)
    assert replace(found, recipe=None, batch_for=None) == expected
    written = tomllib.loads((finished_run / "recipe.toml").read_text())
    chosen = {one.name for one in fields(Settings) if getattr(found, one.name) is not None}
    assert written.keys() == chosen - {*recipe.ACTIONS, "output", "device", "seconds"}


def test_a_recipe_is_never_a_place_or_a_machine(following):
    assert following('output = "/theirs"\nworkers = 2\ndevice = "cpu"') == Settings()


@pytest.mark.parametrize(
    ("text", "flags", "first", "then", "slots"),
    [
        ("slots = 256", (), "cpu", "cpu", 256),
        ("slots = 256", (), "cuda", "cuda", None),
        ("", ("--slots", 4096), "cuda", "cuda", 4096),
        ("", ("--slots", 4096), "cuda", "cpu", None),
        ('slots = 4096\nbatch_for = "everything"', (), "cpu", "cpu", None),
    ],
)
def test_a_batch_size_applies_only_where_it_was_chosen(
    following, tmp_path, monkeypatch, text, flags, first, then, slots
):
    def on(job, device):
        return replace(job, device=device, simulators=Simulators(Spec(), on_gpu=device != "cpu"))

    monkeypatch.setattr(launch, "Run", Mock())
    job, train = replace(make_job(tmp_path), settings=following(text, *flags)), Mock()
    job = launch.with_batch_placed(on(job, first))
    launch.work_once(train, on(job, then))
    assert train.call_args.args[0].slots == slots
    assert tomllib.loads(job.start.recipe_text)["batch_for"] == job.settings.batch_for


def test_a_flag_given_twice_adds_up_or_is_refused():
    def given(line):
        return recipe.requested(line.split())[1]

    both = given("--mix a 0.1 --gamma 0.9 --mix b 0.2 --gamma=0.9")
    assert both == {"mix": {"a": 0.1, "b": 0.2}, "gamma": 0.9}
    for line in ("--muon-rate 0.1 --muon_rate=0.2", "--resume --no-resume"):
        with pytest.raises(RoverError, match="conflict: give one"):
            given(line)
    for line in ("--mix a 0.1 --mix a 0.2", "--mix a 0.1 a 0.2"):
        with pytest.raises(RoverError, match="two values"):
            given(line)


def test_a_tilde_is_home_in_every_path(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "r.toml").write_text('init = "~/first"')
    found = settings_for("--output=~/run", "--recipe=~/r.toml")
    assert (found.output, found.init) == (tmp_path / "run", tmp_path / "first")


def test_a_flag_that_would_not_be_used_is_refused(finished_run, monkeypatch):
    with pytest.raises(RoverError, match="--init would not be read"):
        launch.read_settings(f"--resume --ticks 9 --output {finished_run} --init a".split())
    with pytest.raises(RoverError, match="would not use it"):
        settings_for("--fuse", True, "--device", "cpu")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    with pytest.raises(RoverError, match="no usable GPU"):
        probes.choose_device(Settings(device="cuda"), Simulators(Spec()), 1, bool)
    with pytest.raises(RoverError, match="--mix cannot be played"):
        probes.add_embedded(toy_simulators(), Settings(mix={"tar": 0.1}), bool)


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
        ('precision = "bf16"', "cannot be 'bf16': it is one of auto, float32, bfloat16"),
        ("gamma = 1.5", "gamma must be from 0 to 0.9999, not 1.5"),
        ('gamma = "high"', "gamma cannot be 'high': expected `float`"),
        ("gamma = true", "gamma cannot be True"),
        ("init = 3", "init cannot be 3"),
        ("gamma = 0,9", "not TOML.*line 1"),
        ("slots = 63.7", "slots cannot be 63.7: expected `int"),
        ("slots = inf", "slots cannot be inf"),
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
