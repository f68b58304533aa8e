from rover.system.machine import use_one_thread_per_task

use_one_thread_per_task()

# ruff: noqa: E402
import os
import shutil
from pathlib import Path

import pytest
from helpers import TRAIN, lively_policy, run, small_disk
from hypothesis import settings

from rover import weights
from rover.sim.core import compile_kernels
from rover.system.shortfalls import shortfalls

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def compiled_kernels():
    """So that short runs in subprocesses do not spend their budget compiling."""
    compile_kernels()


@pytest.fixture(scope="session", autouse=True)
def no_container_engines(tmp_path_factory):
    """So that no test reaches this machine's daemon."""
    folder = tmp_path_factory.mktemp("engines")
    for name in ("docker", "podman"):
        (folder / name).symlink_to(shutil.which("false"))
    os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture(autouse=True)
def no_shortfalls():
    shortfalls.clear()


@pytest.fixture(scope="session")
def reference():
    if "ROVER_REFERENCE" not in os.environ:
        pytest.skip("ROVER_REFERENCE does not name the folder of recordings from the contest")
    return Path(os.environ["ROVER_REFERENCE"])


@pytest.fixture
def policy_file(tmp_path):
    path = tmp_path / "policy.safetensors"
    weights.export(path, lively_policy())
    return path


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, compiled_kernels):
    """The folder of a short run. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("run")
    flags = ("--ticks", 4e4, "--workers", 1, "--slots", 16, "--minibatches", 2, "--gamma", 0.9)
    run(TRAIN, *flags, "--output", folder)
    return folder


@pytest.fixture
def limit_disk(monkeypatch):
    return lambda folder, size: monkeypatch.setattr(Path, "write_bytes", small_disk(folder, size))
