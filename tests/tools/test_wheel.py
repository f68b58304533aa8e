import re
import shutil

import pytest
from helpers import PLATFORM, ROOT, on_platform, run
from submissions import write_files

from rover.submission import archive, sources

SCRIPTS = ("agent", "evaluate", "rms", "train")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run("-m", "hatchling", "build", "--target", "wheel", "--directory", folder)
    flags = ("--no-deps", "--no-index", "--target", folder / "site")
    run("-m", "pip", "install", *flags, *folder.glob("*.whl"))
    return folder / "site"


def test_it_installs_one_package_and_a_command_for_each_verb(site):
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "rover"}
    assert (site / "rover" / "report" / "page.html").exists()
    verbs = set(re.findall(r"^  (\w+)\) ", (ROOT / "run").read_text(), re.M)) - {"test", "python"}
    commands = {f"rover-{verb}".replace("submit", "submission") for verb in verbs}
    assert {path.name for path in (site / "bin").iterdir()} == commands


def test_it_trains_and_evaluates_beside_other_modules_of_the_same_names(site, tmp_path):
    write_files(tmp_path, {f"{name}.py": "exit('not ours')" for name in SCRIPTS})
    environment = on_platform("brief") | {"PYTHONPATH": f"{tmp_path}:{site}:{PLATFORM}"}
    outside = {"cwd": tmp_path, "env": environment}
    flags = ("--ticks", 1e4, "--slots", 8, "--workers", 1, "--invented", 0, "--output", "run")
    run(site / "bin" / "rover-train", *flags, **outside)
    scored = run(site / "bin" / "rover-evaluate", "run", "--trials", 1, **outside)
    assert "trials 1" in scored.stdout


def test_every_command_finds_our_modules_in_a_folder_that_has_others(site, tmp_path):
    write_files(tmp_path, {f"{name}.py": "exit('not ours')" for name in SCRIPTS})
    for command in (site / "bin").iterdir():
        assert "usage" in run(command, "--help", cwd=tmp_path, env={"PYTHONPATH": str(site)}).stdout


def test_a_program_keeps_its_own_modules_and_packs_the_checkouts_zip(site, tmp_path):
    write_files(tmp_path, {f"{name}.py": "THEIRS = True" for name in SCRIPTS})
    program = f"""
import rover.sim.env, agent, evaluate, rms, train
assert agent.THEIRS and evaluate.THEIRS and rms.THEIRS and train.THEIRS
assert sorted(path.stem for path in rover.SCRIPTS.glob("*.py")) == {list(SCRIPTS)}
from rover.submission import archive, sources
archive.write("installed.zip", sources.gather()[0])
"""
    run("-c", program, cwd=tmp_path, env={"PYTHONPATH": str(site)})
    archive.write(tmp_path / "checkout.zip", sources.gather()[0])
    assert (tmp_path / "installed.zip").read_bytes() == (tmp_path / "checkout.zip").read_bytes()


def test_an_experiment_follows_our_code_and_the_users_but_no_librarys(site, tmp_path):
    shutil.copytree(site, tmp_path / "site")
    write_files(tmp_path / "site", {"tyro/__init__.py": "", "torch/__init__.py": ""})
    record = {"tqdm-1.dist-info/RECORD": "tqdm.py,,\n", "tqdm.py": "", "tomli_w.py": ""}
    write_files(tmp_path / "mine", record)
    program = """
import sys; sys.path.append("site")
from rover.experiment.sources import Sources
print(*Sources().of_script("train.py"))
"""
    names = run("-c", program, cwd=tmp_path, env={"PYTHONPATH": "mine"}).stdout.split()
    assert {"train.py", "agent.py", "rover/training/reward.py", "tomli_w.py"} <= set(names)
    assert not {"tyro/__init__.py", "torch/__init__.py", "tqdm.py"} & set(names)


@pytest.mark.slow
def test_the_reports_commands_run_as_printed(site, policy_file, tmp_path):
    outside = {"cwd": tmp_path, "env": {"PYTHONPATH": str(site)}, "timeout": 600}  # it compiles
    run(site / "bin" / "rover-report", policy_file, "--trials", 2, "--split", "train", **outside)
    printed = re.search("Watch one: <code>(.*)</code>", (tmp_path / "report.html").read_text())[1]
    run("-c", "import os, sys; sys.exit(bool(os.system(sys.argv[1])))", printed, **outside)
    assert (tmp_path / "replay.gif").stat().st_size
