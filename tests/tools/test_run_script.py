"""`./run`, in a small project whose pip and commands only say how they were called."""

import os
import shlex
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from helpers import ROOT, wait_until
from submissions import write_files

ECHO = "import os, sys; print(os.getpid(), sys.argv[1:])"
PIP = """import os, pathlib, sys, time
if sys.argv[1] == "install":
    name = os.path.basename(sys.argv[-1])
    if "--target" in sys.argv and "--no-deps" in sys.argv:
        os.mkdir(sys.argv[sys.argv.index("--target") + 1])
    if "-r" in sys.argv:
        print("pip", name, file=open("calls", "a"), flush=True)
    while os.path.exists(f"slow-{name}"):
        time.sleep(0.02)
    sys.exit(os.path.exists(f"absent-{name}"))
"""
PTX = """import os, sys
assert os.path.isdir(sys.prefix + "/cuda-compiler")
print("ptx", file=open("calls", "a"), flush=True)
exit(1)
"""
PLAIN, FOR_GPU = ["pip requirements.txt", "compile"], ["pip requirements-cuda.txt", "ptx"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    python = shlex.quote(sys.executable)
    files = {
        "requirements.txt": "a==1\n",
        "requirements-dev.txt": "-r requirements.txt\n",
        "requirements-cuda.txt": "b==1\n",
        ".python-version": "3.99\n",
        "train.py": ECHO,
        "pip.py": PIP,
        "rover/__init__.py": "",
        "rover/experiment.py": ECHO,
        "rover/sim/core.py": "def compile_kernels(): print('compile', file=open('calls', 'a'))",
        "rover/sim/ptx.py": PTX,
        "bin/nvidia-smi": "#!/bin/sh\n[ -e gpu ]",
        "bin/python3": f'#!/bin/sh\nexec {python} "$@" --without-pip',
    }
    project = write_files(tmp_path / "мой rover", files)
    for program in (project / "bin").iterdir():
        program.chmod(0o755)
    shutil.copy(ROOT / "run", project)
    monkeypatch.chdir(project)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("PATH", f"{project}/bin:{os.defpath}")
    return project


def start(*words):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return psutil.Popen(["./run", *words], **pipes)


def finish(*words, status=0):
    process = start(*words)
    out, errors = process.communicate()
    assert process.returncode == status, errors
    return out + errors


def calls(project):
    (project / "calls").touch()
    return (project / "calls").read_text().splitlines()


def test_it_installs_once_and_becomes_the_command(project):
    process = start("train", "--output", "a b", "")
    out, errors = process.communicate()
    assert out == f"{process.pid} ['--evaluate', '--output', 'a b', '']\n"
    assert "GB" in errors
    assert finish("experiment", "-h").endswith(" ['-h']\n")
    assert calls(project) == PLAIN


def test_the_dev_requirements_count_for_the_plain_ones_until_those_change(project):
    finish("python", "-c", "")
    finish("train")
    assert calls(project) == ["pip requirements-dev.txt", "compile", *FOR_GPU]
    (project / "calls").unlink()
    (project / "requirements.txt").write_text("a==2\n")
    finish("train")
    assert calls(project) == PLAIN


def test_a_gpu_that_comes_later_gets_its_compiler_and_no_failure_stops_the_command(project):
    finish("train")
    write_files(project, {"calls": "", "gpu": "", "absent-requirements-cuda.txt": ""})
    assert "Going on without the GPU's compiler" in finish("train")
    assert calls(project) == ["pip requirements-cuda.txt"]
    for name in ("calls", "absent-requirements-cuda.txt"):
        (project / name).unlink()
    assert "--evaluate" in finish("train") and "--evaluate" in finish("train")
    assert calls(project) == FOR_GPU


def test_a_half_made_venv_is_completed(project):
    write_files(project, {".venv/bin/activate": "", "absent-requirements.txt": ""})
    (project / ".venv/bin/python").symlink_to("absent")
    assert "pip could not install" in finish("train", status=1)
    (site,) = project.glob(".venv/lib/*/site-packages")
    write_files(site, {"cut-1.dist-info/METADATA": "", "whole-1.dist-info/INSTALLER": ""})
    (project / "absent-requirements.txt").unlink()
    assert "--evaluate" in finish("train")
    assert [path.name for path in site.iterdir()] == ["whole-1.dist-info"]


def test_too_old_a_python_is_named(project):
    for name in ("python3", *(f"python3.{minor}" for minor in range(11, 15))):
        (project / "bin" / name).write_text('#!/bin/sh\n[ "$1" = -V ] && echo Python 3.9.2')
        (project / "bin" / name).chmod(0o755)
    assert "3.12 or later is needed; python3 is Python 3.9.2" in finish("train", status=1)
    assert not (project / ".venv").exists()


def test_two_at_once_install_once(project):
    write_files(project, {"gpu": "", "slow-requirements.txt": ""})
    first = start("train")
    wait_until(lambda: calls(project))
    second = start("train")
    assert "Waiting" in second.stderr.readline()
    (project / "slow-requirements.txt").unlink()
    assert all("--evaluate" in process.communicate()[0] for process in (first, second))
    assert calls(project) == PLAIN + FOR_GPU


def test_a_signal_during_the_install_ends_pip_too(project):
    write_files(project, {"slow-requirements.txt": ""})
    process = start("train")
    wait_until(lambda: calls(project))
    children = process.children()
    process.terminate()
    process.communicate()
    assert process.returncode == -signal.SIGTERM
    assert children and not any(child.is_running() for child in children)
