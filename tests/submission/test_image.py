"""Real images, on a stand-in for `arena-base`. Run as root with `./run test -m image -n 0`."""

import subprocess

import pytest
from helpers import load_policy, run

from rover.submission.container import Engine

pytestmark = pytest.mark.image
# With no cache of its own and no `subprocess`, only the build's PTX can be loaded.
ASSEMBLE = """
import subprocess
from rover.sim import ptx
ptx.subprocess = None
for name, code in ptx.load().items():
    open(f"/tmp/{name}.ptx", "w").write(code)
    assembler = ptx.COMPILER / "nvidia/cuda_nvcc/bin/ptxas"
    subprocess.run([assembler, "-arch=sm_120", f"/tmp/{name}.ptx", f"-o=/tmp/{name}"], check=True)
    print(name)
"""
# As Triton builds the module that launches its kernels.
EXTEND = """echo '#include <Python.h>' > /tmp/a.c
gcc /tmp/a.c -shared -fPIC -o /tmp/a.so -I/opt/python/include/python3.12 && echo built"""


@pytest.mark.parametrize("numpy", ["2.5", "2.6"])
def test_the_image_keeps_every_part_whatever_the_bases_numpy(tmp_path, numpy):
    flags = ("--numpy", numpy, "--output", tmp_path, "--rehearse", "--ticks", 2e6)
    log = run("-m", "tests.stand_in", *flags, timeout=3600).stderr.split("as uid 10000.")[1]
    assert "simulator: contest and embedded" in log
    assert log.endswith("Restarts: 0. Did without: a GPU (none was found).\n")
    assert (tmp_path / "policy.safetensors").stat().st_uid == 10000
    load_policy(tmp_path)

    def inside(*words):
        with Engine("buildah").running(f"rover-submission:numpy-{numpy}", tmp_path, words) as call:
            return subprocess.check_output(call, text=True)

    assert inside("python", "-c", ASSEMBLE).split() == ["hold_all", "reset_all"]
    assert inside("python", "-Pc", "import numpy; print(numpy.__version__)").startswith(numpy)
    assert inside("sh", "-c", EXTEND) == "built\n"

    flags = ("--base", f"rover-stand-in:numpy-{numpy}", "--output", tmp_path / "a.zip")
    said = run("-m", "rover.submission", *flags, "--seconds", 1, timeout=3600).stdout
    assert "Rehearsing in the real image, which buildah builds" in said
    assert "ticks on the contest" in said and (tmp_path / "a.zip").is_file()
