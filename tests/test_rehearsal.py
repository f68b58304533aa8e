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
from pathlib import Path

import psutil
import pytest
import safetensors
from helpers import PLATFORM, ROOT, load_policy, run, wait_until
from submissions import FILES, copy_project, write_files, write_zip

from rover.errors import RoverError
from rover.sim import core, kernel, ptx
from rover.submission import archive, dockerfile, sources
from rover.submission.rehearsal import lay_out, rehearse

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
    return rehearse(archive.read(path, "a.zip"), 1)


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
        rehearse_script(tmp_path, script, **{"a.csv": "", ".dockerignore": "*.csv"})


def test_a_rehearsal_that_ends_early_or_in_an_error_fails(tmp_path, policy_file):
    def ending(ticks, status):
        return f"""import os, shutil
os.chdir(os.environ["ROVER_PLATFORM_OUTPUT"])
shutil.copy({str(policy_file)!r}, ".")
open("metrics.jsonl", "w").write({json.dumps({"seconds": 1, "ticks": ticks})!r})
exit({status!r})"""

    assert "a valid policy" in rehearse_script(tmp_path, ending(10**6, 0))[0]
    with pytest.raises(RoverError, match="learned nothing"):
        rehearse_script(tmp_path, ending(10**6, "error: this run learned nothing"))
    with pytest.raises(RoverError, match="ended after 5 ticks"):
        rehearse_script(tmp_path, ending(5, 0))


def test_a_signal_ends_the_rehearsal_too(tmp_path):
    path = write_zip(tmp_path / "a.zip", FILES | {"train.py": "import time; time.sleep(99)"})
    command = [sys.executable, "-m", "rover.submission", "--rehearse", path]
    process = psutil.Popen(command, cwd=ROOT, env=os.environ | {"TMPDIR": str(tmp_path)})
    wait_until(lambda: any("--seconds=20.0" in child.cmdline() for child in process.children()))
    (child,) = process.children()
    process.terminate()
    assert process.wait() == 143
    assert not child.is_running()
    assert list(tmp_path.iterdir()) == [path]


def submit_with(project, bonus):
    """Training calls the user's own module. With no invented biomes, no kernel is compiled."""
    copy_project(project)
    anchor = "    while not run.finished:\n"
    script = (project / "train.py").read_text()
    script = script.replace(anchor, f"    import bonus; bonus.check(settings)\n{anchor}")
    recipe = "gamma = 0.91\nslots = 128\ninvented = 0\nseconds = 5"
    write_files(project, {"train.py": script, "bonus.py": bonus, "r.toml": recipe})
    with (project / "Dockerfile").open("a") as file:
        file.write("ENV STAND_IN_EDITION=brief\n")
    rehearsal = project / "rover/submission/rehearsal.py"
    rehearsal.write_text(rehearsal.read_text().replace("SECOND = 1e6", "SECOND = 3e4"))
    words = ("-m", "rover.submission", "--recipe", "r.toml", "--seconds", 1)
    return run(*words, cwd=project, env={"PYTHONPATH": str(PLATFORM)}, check=False)


def test_the_command_submits_the_users_module_and_recipe(tmp_path):
    bonus = "def check(settings):\n assert settings.gamma == 0.91 and settings.on_platform"
    finished = submit_with(tmp_path, bonus)
    assert "ticks on the contest simulator, and a valid policy" in finished.stdout, finished.stderr
    packed = zipfile.ZipFile(tmp_path / "submission.zip")
    assert packed.read("bonus.py").decode() == bonus
    assert tomllib.loads(packed.read("submitted.toml").decode())["gamma"] == 0.91


def test_a_fault_that_the_platform_would_restart_for_an_hour_fails_at_once(tmp_path):
    finished = submit_with(tmp_path, "def check(settings):\n import kiwisolver")
    assert finished.returncode and "training broke down" in finished.stderr
    assert "No module named 'kiwisolver'" in finished.stderr
    assert not list(tmp_path.glob("*.zip"))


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


def test_the_build_says_so_and_goes_on_when_numba_refuses_numpy(tmp_path):
    write_files(tmp_path, {"pip.py": "", "numba.py": "raise ImportError('needs NumPy 2.5')"})
    build = shell(step_with("numba=="), tmp_path)
    assert build.returncode == 0 and "needs NumPy 2.5" in build.stderr
    assert "NUMBA CANNOT BE USED" in build.stdout


def test_the_build_compiles_for_the_gpu_beside_the_source_or_says_so_and_goes_on(tmp_path):
    files = sources.gather()[0]
    files["rover/sim/ptx.py"] = files["rover/sim/ptx.py"].replace(
        b"    def array(",
        b"    return {'empty': cuda.compile(lambda: None, (), cc=capability)[0]}\n    def array(",
    )
    submission = archive.read(write_zip(tmp_path / "a.zip", files), "a.zip")
    environment, home = lay_out(submission, tmp_path), tmp_path / "submission"
    (home / "rover/sim").chmod(0o755)
    build = shell(step_with("rover.sim.ptx"), home, **environment)
    assert build.stdout + build.stderr == ""
    assert not os.path.exists(environment["NUMBA_CACHE_DIR"])  # root's, it would fail the rehearsal
    (compiled,) = home.glob("rover/sim/__pycache__/*.ptx.z")
    assert b"release 12.8" in zlib.decompress(compiled.read_bytes())
    assert compiled.stat().st_mode & stat.S_IROTH

    (tmp_path / "venv" / ptx.COMPILER.name).unlink()
    with (home / "rover/sim/wheels.py").open("a") as file:
        file.write("# An edit, which the cache must not outlive.\n")
    build = shell(step_with("rover.sim.ptx"), home, **environment)
    (line,) = build.stderr.splitlines()
    assert build.returncode == 0 and "requirements-cuda.txt" in line
    assert "CANNOT RUN ON THE GPU" in build.stdout


def test_the_build_installs_the_compiler_where_it_is_looked_for_or_goes_on(tmp_path):
    write_files(tmp_path, {"pip.py": "import sys; print(*sys.argv); exit(1)"})
    build = shell(step_with("numba-cuda=="), tmp_path)
    assert build.returncode == 0 and f"--no-deps --target {ptx.COMPILER} " in build.stdout
    assert "COMPILER IS NOT INSTALLED" in build.stdout


def test_the_build_fails_if_its_rehearsal_does(tmp_path):
    step = step_with("train.py").replace("/submission", shlex.quote(str(tmp_path)))
    write_files(tmp_path, {"train.py": "exit(1)"})
    assert shell(step, tmp_path, TMPDIR=str(tmp_path)).returncode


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

        # The simulator comes compiled. One small kernel shows that the user could have done it.
        cache, source = core.hold_all._cache, root / "submission/rover/sim/core.py"
        ready = Path(environment["NUMBA_CACHE_DIR"])
        ready /= cache._impl.locator.get_suitable_cache_subpath(source)
        ready.mkdir(parents=True)
        for path in Path(cache.cache_path).glob(f"*{kernel.FINGERPRINT}*.nb?"):
            shutil.copy(path, ready)
        for folder in (ready, ready.parent):
            folder.chmod(0o777)
        compiling = "python -c 'from rover.sim.kernel import *; entry_point(lambda: saturate(2))()'"
        training = step_with("train.py").replace("--ticks 1e6", "--ticks 1e5")
        steps = " && ".join((compiling, step_with("check_edition"), training))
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
        assert not any(word in build.stderr for word in ("Restarting", "alone", "error"))
        assert list((root / "tmp").iterdir()) == []
        weights = list((root / "output").glob("*.safetensors"))
        assert [(path.name, path.stat().st_uid) for path in weights] == [
            ("policy.safetensors", 10000)
        ]
        assert safetensors.safe_open(weights[0], "np").metadata() == {"writer": "arena"}
        load_policy(root / "output")
