"""The examples of docs/ideas.md, applied as they stand to a copy of the project."""

import json
import re
import shutil

import pytest
from helpers import PLATFORM, ROOT, load_policy, metrics, run
from safetensors.numpy import load_file

import evaluate
from rover.sim.physics import kernel

SPY = """
import sys, train
from rover.sim.physics import kernel
from rover.run.checks import agreement
from rover.training.envs import Envs
from rover.run import budget
agreement.TRIALS, budget.FEWEST_WORLDS = 64, 4  # for speed
start = Envs.start_due_trials
def spy(envs, progress):
    completed, ours = start(envs, progress), envs._embedded[0].simulator
    second = ours.worlds["zones"]["biome"][:, 1]
    names = [ours.biomes[index].name for index in second]
    invented = sum("Invented" in name for name in names)
    print(kernel.FINGERPRINT, progress, names.count("Tar"), invented)
    return completed
Envs.start_due_trials = spy
train.main()
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    shutil.copytree(ROOT / "rover", folder / "rover")  # with its compiled kernels
    for script in ROOT.glob("*.py"):
        shutil.copy(script, folder)
    examples = re.findall(
        r"```diff\n--- (\S+)\n(.*?)```", (ROOT / "docs/ideas.md").read_text(), re.S
    )
    assert len(examples) == 4
    for name, hunks in examples:
        for hunk in hunks.split("@@\n"):
            before, after = (
                "".join(line[1:] for line in hunk.splitlines(True) if line[0] != other)
                for other in "+-"
            )
            source = (folder / name).read_text()
            assert source.count(before) == 1, before
            (folder / name).write_text(source.replace(before, after))
    return folder


@pytest.mark.parametrize("simulator", [pytest.param("embedded", marks=pytest.mark.slow), "contest"])
def test_a_curriculum_a_biome_a_reward_term_and_an_auxiliary_loss_all_take_part(
    project, tmp_path, simulator
):
    env = {"PYTHONPATH": ""}
    if simulator == "contest":
        for stand_in in (PLATFORM, PLATFORM.with_name("embedded_platform")):
            shutil.copytree(stand_in, tmp_path / "site", dirs_exist_ok=True)
        env["PYTHONPATH"] = str(tmp_path / "site")
    flags = "--curriculum --mix tar 0.25 --ticks 6e5 --workers 1 --slots 100 --minibatches 1"
    finished = run("-c", SPY, *flags.split(), "--output", tmp_path / "run", cwd=project, env=env)
    assert f"Simulator: {simulator}" in finished.stderr
    first, *_, last = (line.split() for line in finished.stdout.splitlines())
    assert first[0] == kernel.FINGERPRINT  # nothing recompiled
    assert 15 <= int(first[2]) <= 35
    assert (int(first[3]), int(last[3]) > 15) == (0, True)
    assert metrics(tmp_path / "run")[0]["foresight_loss"] > 0
    assert -0.01 < metrics(tmp_path / "run")[0]["reward_fidgeting"] < 0
    assert "foresight.weight" in load_file(tmp_path / "run/checkpoint.safetensors")
    load_policy(tmp_path / "run")


def test_your_own_biome_is_a_split_and_changes_no_other(project, policy_file):
    def scores(*flags):
        words = ("evaluate.py", policy_file, "--trials", 2, "--json", *flags)
        return json.loads(run(*words, cwd=project, env={"PYTHONPATH": ""}).stdout)["scores"]

    before = evaluate.evaluate(evaluate.Options(policy_file, trials=2))["scores"]
    assert before == scores() != scores("--split", "tar")
