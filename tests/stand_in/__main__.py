"""Make a stand-in for `arena-base`, build the ZIP on it, and train there as uid 10000.

Any other flags go to train.py. It needs root, buildah, debootstrap and micromamba.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from rover.submission import archive, defaults, sources
from rover.submission.__main__ import check
from rover.submission.container import Engine
from rover.submission.dockerfile import BASE, ENTRY_POINT, USER
from rover.system.errors import RoverError, clear_errors

HERE, BUILDAH = Path(__file__).parent, Engine("buildah")
WITH_TORCH = "rover-stand-in-torch"  # made once; `buildah rmi` it to make it again
CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")  # this machine's, in case of a proxy
# No numba, no C compiler, nor anything else that our own Dockerfile has to bring.
DOCKERFILE = """FROM {base}
COPY certificates {certificates}
ENV PIP_CERT={certificates}
RUN python -m pip install --no-cache-dir gymnasium pyyaml 'numpy=={numpy}.*'
COPY contest /opt/python/lib/python3.12/site-packages
USER 1000:1000
"""


def call(name, command):
    """A signal to this process goes to the command, which may then end in good order."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True) as process:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: process.send_signal(number))
    if process.returncode:
        raise RoverError(f"{name} ended with exit status {process.returncode}")


def build(files, base, tag):
    with tempfile.TemporaryDirectory() as folder:
        call(f"the build of {tag}", BUILDAH.building(files, Path(folder), base, tag))


def make_base(numpy):
    if not BUILDAH.has(WITH_TORCH):
        call("base.sh", [HERE / "base.sh", WITH_TORCH])
    text = DOCKERFILE.format(base=BASE, certificates=CERTIFICATES, numpy=numpy)
    files = {"Dockerfile": text.encode(), "certificates": CERTIFICATES.read_bytes()}
    for folder in (HERE.with_name("platform"), HERE.with_name("embedded_platform")):
        for path in folder.rglob("*.py"):
            files[f"contest/{path.relative_to(folder)}"] = path.read_bytes()
    build(files, WITH_TORCH, tag := f"rover-stand-in:numpy-{numpy}")
    return tag


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--numpy", default="2.6", help="the base image's version, such as 2.5")
    parser.add_argument("--output", type=Path, required=True, help="the folder to be /output")
    parser.add_argument("--zip", type=Path, help="a ZIP to build, in place of the project's")
    options, flags = parser.parse_known_args()
    lacking = [name for name in ("buildah", "debootstrap", "micromamba") if not shutil.which(name)]
    if lacking := lacking + ["root"] * (os.geteuid() != 0):
        raise RoverError(f"the stand-in image needs {' and '.join(lacking)}")
    with tempfile.NamedTemporaryFile() as own:
        if not options.zip:
            archive.write(Path(own.name), sources.gather()[0] | defaults.submitted(None)[0])
        files = check(options.zip or Path(own.name), options.zip or "The ZIP").files
    options.output.mkdir(parents=True, exist_ok=True)
    os.chown(options.output, USER, USER)

    build(files, make_base(options.numpy), tag := f"rover-submission:numpy-{options.numpy}")
    print(f"Training in {tag}, as uid {USER}.", file=sys.stderr)
    with BUILDAH.running(tag, options.output, ["python", ENTRY_POINT, *flags]) as command:
        call("train.py", command)


with clear_errors():
    main()
