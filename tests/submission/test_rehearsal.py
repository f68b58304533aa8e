"""Running a ZIP: as `./run submit` does, and as the Dockerfile and the platform do."""

import json
import os
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
import tomllib
import zipfile
import zlib
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil
import pytest
import safetensors
from helpers import PLATFORM, ROOT, load_policy, on_platform, run, wait_until
from packaging.requirements import Requirement
from submissions import FILES, GOOD, copy_project, write_files, write_zip

from rover.sim import ptx
from rover.submission import archive, dockerfile, rehearsal, sources
from rover.submission.imitation import lay_out
from rover.system.errors import RoverError

ONLY_PYTHON = GOOD.format("").replace(".", "*.py")
OURS = {"rover/training/settings.py": "rehearse = False"}
RECIPE = "gamma = 0.91\ninvented = 0\nseconds = 5"
STEPS = [
    step.text
    for step in dockerfile.parse((ROOT / "Dockerfile").read_bytes())
    if step.keyword == "RUN"
]


def step_with(word):
    (step,) = (text for text in STEPS if word in text)
    return step


def rehearse_script(folder, script, **files):
    path = write_zip(folder / "a.zip", FILES | {"train.py": script} | files)
    return rehearsal.in_imitation(archive.read(path, "a.zip"), 1)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("def f():\n import kiwisolver\nf()", "No module named 'kiwisolver'"),
        ("exec('import rover')", "No module named 'rover'"),
        ("import os\nos.environ['ONLY_AT_HOME']", "KeyError: 'ONLY_AT_HOME'"),
        ("open(__file__.replace('train.py', 'a.csv'))", "No such file.*'/submission/a.csv'"),
        ("import os, sys\nos.system(sys.executable + ' -m pip')", "No module named pip"),
        ("", "policy.safetensors: no such file"),
    ],
)
def test_a_rehearsal_sees_no_more_than_the_image_will(tmp_path, monkeypatch, script, cause):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("ONLY_AT_HOME", "1")
    with pytest.raises(RoverError, match=cause):
        rehearse_script(tmp_path, script, **{"a.csv": "", "Dockerfile": ONLY_PYTHON})


def test_a_rehearsal_that_ends_early_or_in_an_error_fails(tmp_path, policy_file):
    def ending(ticks, status):
        return f"""import os, shutil
os.chdir(os.environ["ROVER_PLATFORM_OUTPUT"])
shutil.copy({str(policy_file)!r}, ".")
open("metrics.jsonl", "w").write({json.dumps({"seconds": 1, "ticks": ticks})!r})
exit({status!r})"""

    assert "a valid policy" in rehearse_script(tmp_path, ending(10**6, 0), **OURS)[0]
    with pytest.raises(RoverError, match="learned nothing"):
        rehearse_script(tmp_path, ending(10**6, "error: this run learned nothing"))
    with pytest.raises(RoverError, match="ended after 5 ticks"):
        rehearse_script(tmp_path, ending(5, 0), **OURS)


def test_a_signal_ends_the_rehearsal_too(tmp_path):
    path = write_zip(tmp_path / "a.zip", FILES | {"train.py": "import time; time.sleep(99)"})
    command = [sys.executable, "-m", "rover.submission", "--rehearse", path]
    process = psutil.Popen(command, cwd=ROOT, env=os.environ | {"TMPDIR": str(tmp_path)})

    def is_training():
        with suppress(psutil.NoSuchProcess):
            return any("--seconds=20.0" in child.cmdline() for child in process.children())

    wait_until(is_training)
    (child,) = process.children()
    process.terminate()
    assert process.wait() == 143
    assert not child.is_running()
    assert list(tmp_path.iterdir()) == [path]


@pytest.fixture
def mock_docker(tmp_path, policy_file):
    """It has arena-base, records its calls, and its `run` leaves a policy."""
    script = f"""#!/bin/sh
echo "$@" >> {tmp_path}/calls
case "$*" in
  inspect*) [ "$3" = arena-base ] ;;
  build*) [ -z "$REFUSAL" ] || {{ echo "$REFUSAL"; exit 1; }} ;;
  *train.py*) cd "$(echo "$*" | sed 's/.*--volume=//; s/:.*//')" && cp {policy_file} .
    echo '{{"seconds": 1, "ticks": 5, "simulator": "contest"}}' > metrics.jsonl ;;
esac"""
    (write_files(tmp_path, {"bin/docker": script}) / "bin/docker").chmod(0o755)
    path = write_zip(tmp_path / "a.zip", FILES | {"train.py": "exit('it ran outside the image')"})

    def submit(*words, **env):
        env["PATH"] = f"{tmp_path}/bin:{os.environ['PATH']}"
        return run("-m", "rover.submission", "--rehearse", path, *words, env=env, check=False)

    return submit


def test_where_docker_has_the_base_the_real_image_is_built_run_and_removed(tmp_path, mock_docker):
    finished = mock_docker()
    assert finished.returncode == 0, finished.stderr
    assert "Rehearsing in the real image, which docker builds on arena-base" in finished.stdout
    calls = (tmp_path / "calls").read_text().splitlines()
    (training,) = (call for call in calls if "/submission/train.py" in call)
    assert {"--user=10000:10000", "--network=none", "--read-only"} <= set(training.split())
    assert calls[1].startswith("build") and calls[-1].startswith("rmi")


def test_a_build_that_fails_or_a_base_that_is_absent_is_not_imitated(mock_docker):
    refused = mock_docker(REFUSAL="no such pin")
    assert "the build ended with exit status 1\nno such pin" in refused.stderr
    assert "no other-base was found" in mock_docker("--base", "other-base").stderr


def edit_project(project, bonus, recipe):
    """Training calls the user's own module. With no invented biomes, no kernel is compiled."""
    copy_project(project)
    anchor = "    while not run.finished:\n"
    script = (project / "train.py").read_text()
    script = script.replace(anchor, f"{anchor}        import bonus; bonus.check(settings)\n")
    write_files(project, {"train.py": script, "bonus.py": bonus, recipe: RECIPE})


def submit(project, *words, platform=PLATFORM):
    source = project / "rover/submission/rehearsal.py"
    source.write_text(source.read_text().replace("SECOND = 1e6", "SECOND = 3e4"))
    options = {"cwd": project, "env": {"PYTHONPATH": str(platform)}, "timeout": 900}
    return run("-m", "rover.submission", "--seconds", 1, *words, check=False, **options)


def submit_with(project, bonus):
    edit_project(project, bonus, "r.toml")
    with (project / "Dockerfile").open("a") as file:
        file.write("ENV STAND_IN_EDITION=brief\n")
    return submit(project, "--recipe", "r.toml")


def test_the_command_submits_the_users_module_and_recipe(tmp_path):
    bonus = "def check(settings):\n assert settings.gamma == 0.91 and settings.on_platform"
    finished = submit_with(tmp_path, bonus)
    assert "ticks on the contest simulator, and a valid policy" in finished.stdout, finished.stderr
    assert "Rehearsing in an imitation" in finished.stdout
    assert "The simulator compiles for a GPU" in finished.stdout
    packed = zipfile.ZipFile(tmp_path / "submission.zip")
    assert packed.read("bonus.py").decode() == bonus
    assert tomllib.loads(packed.read("submitted.toml").decode())["gamma"] == 0.91


def test_a_fault_that_the_platform_would_restart_for_an_hour_fails_at_once(tmp_path):
    finished = submit_with(tmp_path, "def check(settings):\n import kiwisolver")
    assert finished.returncode and "training broke down" in finished.stderr
    assert "No module named 'kiwisolver'" in finished.stderr
    assert not list(tmp_path.glob("*.zip"))


def test_a_custom_py_that_raises_is_refused_though_the_contests_simulator_works(tmp_path):
    project = copy_project(tmp_path / "project")
    with (project / "rover/sim/custom.py").open("a") as file:
        file.write("raise ValueError('a mistaken biome')\n")
    finished = submit(project)
    assert finished.returncode and "the rehearsal failed" in finished.stderr
    assert "a mistaken biome" in finished.stderr
    assert not list(project.glob("*.zip"))


@pytest.mark.slow
def test_the_project_passes_where_the_contests_packages_are_absent(tmp_path):
    finished = submit(copy_project(tmp_path), platform="")
    assert "ticks on the embedded simulator, and a valid policy" in finished.stdout, finished.stderr


def shell(step, folder, **environment):
    environment = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"} | environment
    return subprocess.run(
        step, shell=True, cwd=folder, env=environment, capture_output=True, text=True
    )


def test_the_build_fails_in_one_line_on_an_edition_that_scores_onnx(tmp_path):
    write_files(tmp_path, {"arena/__init__.py": "", "arena/protocol.py": "export_onnx = print"})
    build = shell(step_with("check_edition"), ROOT, PYTHONPATH=str(tmp_path))
    (line,) = build.stderr.splitlines()
    assert build.returncode and "export_onnx and no export" in line


def test_the_build_brings_a_numpy_that_its_compilers_accept_and_leaves_the_images_own(tmp_path):
    write_files(tmp_path, {"pip.py": "import sys; print(*sys.argv)"})
    words = shell(step_with("numba=="), tmp_path).stdout.split()
    assert words[words.index("--target") + 1] == "/submission"  # first on train.py's path
    (version,) = (word.removeprefix("numpy==") for word in words if word.startswith("numpy=="))
    (limit,) = (
        need for need in map(Requirement, metadata.requires("numba")) if need.name == "numpy"
    )
    assert version in limit.specifier
    assert f"numpy=={version}" in (ROOT / "requirements.txt").read_text()  # on which CI makes PTX


@pytest.mark.parametrize("word", ["numba==", "numba-cuda==", "rover.sim.ptx"])
def test_the_build_fails_where_it_would_lose_a_simulator(tmp_path, word):
    write_files(tmp_path, {"pip.py": "exit(1)", "rover/__init__.py": "exit(1)"})
    assert shell(step_with(word), tmp_path).returncode


@pytest.mark.parametrize("has_compiler", [True, False])
def test_the_build_leaves_a_c_compiler_alone_and_goes_on_if_it_gets_none(tmp_path, has_compiler):
    programs = {"gcc": f"exit {int(not has_compiler)}", "find": "", "apt-get": "touch apt; exit 1"}
    for name, line in programs.items():
        (write_files(tmp_path, {name: f"#!/bin/sh\n{line}"}) / name).chmod(0o755)
    build = shell(step_with("Python.h"), tmp_path, PATH=f"{tmp_path}:{os.defpath}")
    assert build.returncode == 0
    assert ("NO C COMPILER" in build.stdout) != has_compiler
    assert not (has_compiler and (tmp_path / "apt").exists())


def test_the_build_compiles_for_the_gpu_beside_the_source_with_no_toolkit(tmp_path):
    files = sources.gather()[0]
    (twins,) = (name for name in files if name.endswith("/twins.py"))
    files[twins] += b"""
def compile_for(capability):
    mapped = [line.split()[-1] for line in open("/proc/self/maps") if "libcudart" in line]
    from numba import cuda
    return {"runtime": mapped[0], "ptx": cuda.compile(lambda: None, (), cc=capability)[0]}
"""
    submission = archive.read(write_zip(tmp_path / "a.zip", files), "a.zip")
    environment, home = lay_out(submission, tmp_path), tmp_path / "submission"
    (home / "rover/sim").chmod(0o755)
    build = shell(step_with("rover.sim.ptx"), home, **environment)
    assert build.stdout + build.stderr == ""
    assert not os.path.exists(environment["NUMBA_CACHE_DIR"])  # root's, it would fail the rehearsal
    (path,) = home.glob("rover/sim/__pycache__/*.ptx.z")
    compiled = json.loads(zlib.decompress(path.read_bytes()))
    assert "release 12.8" in compiled["ptx"]
    assert Path(compiled["runtime"]).is_relative_to(ptx.COMPILER.resolve())
    assert path.stat().st_mode & stat.S_IROTH

    (tmp_path / "venv" / ptx.COMPILER.name).unlink()
    with next(home.rglob("wheels.py")).open("a") as file:
        file.write("# An edit, which the cache must not outlive.\n")
    build = shell(step_with("rover.sim.ptx"), home, **environment)
    (line,) = build.stderr.splitlines()
    assert build.returncode and "requirements-cuda.txt" in line


def test_the_build_installs_the_compiler_where_it_is_looked_for(tmp_path):
    write_files(tmp_path, {"pip.py": "import sys; print(*sys.argv)"})
    assert f"--target {ptx.COMPILER} " in shell(step_with("numba-cuda=="), tmp_path).stdout


def test_the_build_fails_if_training_breaks_down_part_way(tmp_path):
    bonus = "rollouts = [1]\ndef check(settings):\n rollouts.pop()"
    edit_project(tmp_path, bonus, "submitted.toml")
    step = step_with("train.py").replace("/submission", shlex.quote(str(tmp_path)))
    step = step.replace("--seconds 900", "--seconds 30 --workers 1")
    build = shell(step, tmp_path, TMPDIR=str(tmp_path), **on_platform("brief"))
    assert build.returncode and "IndexError" in build.stderr.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs root and setpriv"
)
def test_the_dockerfiles_rehearsal_takes_the_platforms_default_path_as_its_user():
    with tempfile.TemporaryDirectory() as temporary:
        (root := Path(temporary)).chmod(0o755)
        archive.write(root / "entry.zip", sources.gather()[0])
        environment = lay_out(archive.read(root / "entry.zip", "entry.zip"), root)
        del environment["ROVER_PLATFORM_OUTPUT"]
        (site,) = root.glob("venv/lib/*/site-packages")
        for stand_in in (PLATFORM, PLATFORM.with_name("embedded_platform")):
            shutil.copytree(stand_in, site, dirs_exist_ok=True)
        # This `rm` lets the test see what the step removes.
        rm = f'#!/bin/sh\ncp "$ROVER_PLATFORM_OUTPUT"/* {root}/output && exec /bin/rm "$@"'
        write_files(root, {"venv/bin/rm": rm})
        for name in ("tmp", "output", "venv/bin/rm"):
            (root / name).chmod(0o777)

        training = step_with("train.py").replace("--ticks 1e6", "--ticks 1e5")
        steps = " && ".join((step_with("check_edition"), training))
        # The one capability lets it read an interpreter under root's home. It writes nothing more.
        user = "setpriv --reuid 10000 --regid 10000 --clear-groups "
        user += "--inh-caps +dac_read_search --ambient-caps +dac_read_search"
        cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
        steps = shlex.quote(steps.replace("/submission", f"{root}/submission"))
        build = shell(
            f"taskset -c {cores} {user} sh -c {steps}", root / "submission", **environment
        )

        assert build.returncode == 0, build.stderr
        assert "The simulators agree, so invented biomes join" in build.stderr
        assert "simulator: contest and embedded" in build.stderr
        assert "Restarts: 0." in build.stderr.splitlines()[-1]
        assert list((root / "tmp").iterdir()) == []
        weights = list((root / "output").glob("*.safetensors"))
        assert [(path.name, path.stat().st_uid) for path in weights] == [
            ("policy.safetensors", 10000)
        ]
        assert safetensors.safe_open(weights[0], "np").metadata() == {"writer": "arena"}
        load_policy(root / "output")
