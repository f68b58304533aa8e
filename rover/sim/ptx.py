"""Compiles the kernels of `twins.py` through numba-cuda to PTX, and keeps the result.

That needs no GPU. The driver turns the PTX into code for whichever card it finds, so running it
needs neither numba-cuda nor any one version of CUDA. `python -m rover.sim.ptx` fills the cache.
"""

import ctypes
import json
import os
import re
import site
import subprocess
import sys
import zlib
from contextlib import suppress
from functools import cache
from importlib import metadata, util
from pathlib import Path

import numpy as np

from rover.sim.gpu import twins
from rover.sim.physics import kernel
from rover.system.errors import RoverError, clear_errors
from rover.system.files import staged
from rover.system.processes import die_with_parent

OLDEST_GPU = (7, 5)
_KEY = f"{kernel.FINGERPRINT}-{zlib.crc32(Path(twins.__file__).read_bytes()):x}"
_FOLDERS = (os.environ.get("NUMBA_CACHE_DIR"), Path(__file__).with_name("__pycache__"))
CACHES = [Path(folder, f"kernels-{_KEY}.ptx.z") for folder in _FOLDERS if folder]
# Where requirements-cuda.txt is installed: apart, because torch has its own versions of some of it.
COMPILER = Path(sys.prefix, "cuda-compiler")
_LIBRARIES = {
    "nvidia-cuda-nvcc-cu12": "nvidia/cuda_nvcc/nvvm/lib64/libnvvm.so",
    "nvidia-cuda-nvrtc-cu12": "nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
    "nvidia-cuda-runtime-cu12": "nvidia/cuda_runtime/lib/libcudart.so.12",
}


def has_compiler() -> bool:
    return COMPILER.is_dir() or util.find_spec("numba_cuda") is not None


@cache
def load() -> dict[str, str]:
    """The PTX of `hold_all` and `reset_all`, from the cache if it is there."""
    for path in CACHES:
        with suppress(OSError, zlib.error):
            return json.loads(zlib.decompress(path.read_bytes()))
    program = f"import sys; sys.path[:] = {list(map(str, sys.path))}; from rover.sim import ptx; "
    compiler = subprocess.run(
        [sys.executable, "-Wignore", "-c", f"{program}ptx._print_compiled({_KEY!r})"],
        capture_output=True,
        errors="replace",
        preexec_fn=die_with_parent,
    )
    if compiler.returncode:
        cause = compiler.stderr.strip() or f"its compiler ended with status {compiler.returncode}"
        raise RoverError(f"the simulator cannot be compiled for a GPU: {cause}")
    found = compiler.stdout.splitlines()[-1]
    with suppress(OSError):
        CACHES[0].parent.mkdir(exist_ok=True)
        with staged(CACHES[0]) as draft:
            draft.write_bytes(zlib.compress(found.encode()))
            draft.chmod(0o644)
    return json.loads(found)


def _print_compiled(key: str) -> None:
    """Only for a fresh process, in which torch has loaded none of its own CUDA packages."""
    if key != _KEY:
        sys.exit("its source has changed since this command began")
    sys.path.insert(0, str(COMPILER))
    site.addsitedir(str(COMPILER))  # a .pth file there makes `numba.cuda` mean numba-cuda
    vars(np).setdefault("row_stack", np.vstack)  # numba-cuda names it, and NumPy 2.5 dropped it
    try:
        # numba-cuda takes a library that is loaded, and otherwise the newest in site-packages.
        for package, library in _LIBRARIES.items():
            ctypes.CDLL(str(metadata.distribution(package).locate_file(library)))
        print(json.dumps(twins.compile_for(OLDEST_GPU)))
    except ImportError as error:
        install = f"pip install --no-deps --upgrade --target {COMPILER} -r requirements-cuda.txt"
        sys.exit(f"{error}. Install the package's [cuda] extra, or in a checkout: {install}")
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")


def entry_name(ptx: str) -> str:
    return re.findall(r"\.entry (\w+)", ptx)[0]


if __name__ == "__main__":
    with clear_errors():
        load()
