"""A folder that imitates the image, for a machine that cannot build it."""

import importlib.util
import os
import sys
import venv
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from rover.submission.archive import Submission
from rover.submission.dockerfile import COMPILER, HOME
from rover.trials import contest

IN_BASE = ("torch", "numpy", "gymnasium", "pyyaml")
CONTEST = {name.split(".")[0] for name in (contest.SIMULATOR, contest.STARTER, contest.PROTOCOL)}
INHERITED = ("PATH", "LD_LIBRARY_PATH", "LANG", "LC_ALL", "CUDA_VISIBLE_DEVICES")


def lay_out(submission: Submission, root: Path) -> dict[str, str]:
    """Make `root` stand for the image. Returns an environment whose `python` is the image's."""
    for path, name in submission.image.files.items():
        (target := root / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(submission.files[name])
    for folder, *_ in os.walk(root / HOME.lstrip("/")):
        os.chmod(folder, 0o555)

    for folder in ("tmp", "output"):
        (root / folder).mkdir(exist_ok=True)
    venv.create(root / "venv", symlinks=True)
    (root / "venv" / COMPILER).symlink_to(Path(sys.prefix, COMPILER))
    (site,) = root.glob("venv/lib/*/site-packages")
    for source in _installed(dict.fromkeys(IN_BASE, True) | submission.image.pins):
        with suppress(FileExistsError):
            (site / source.name).symlink_to(source.absolute())

    own = {
        name: value.replace(HOME, f"{root}{HOME}")
        for name, value in submission.image.environment.items()
        if name not in INHERITED
    }
    return {
        **{name: os.environ[name] for name in INHERITED if name in os.environ},
        **own,
        "PATH": os.pathsep.join((str(root / "venv" / "bin"), *os.get_exec_path())),
        "HOME": str(root / "absent"),
        "TMPDIR": str(root / "tmp"),
        "NUMBA_CACHE_DIR": str(root / "tmp" / "kernels"),
        "ROVER_PLATFORM_OUTPUT": str(root / "output"),
    }


def differences(submission: Submission) -> list[str]:
    """A line for each of the Dockerfile's pins that this machine does not have."""
    lines = []
    for pin in submission.image.pins:
        try:
            version = metadata.version((wanted := Requirement(pin)).name)
        except (InvalidRequirement, metadata.PackageNotFoundError):
            lines.append(f"It ran without {pin}, which is not installed here.")
        else:
            if not wanted.specifier.contains(version, prereleases=True):
                lines.append(f"It ran with {wanted.name} {version} in place of {pin}.")
    return lines


def _installed(pins: dict[str, bool]) -> list[Path]:
    """What this machine has of the contest's packages and of `pins`, some with dependencies."""
    specs = filter(None, map(importlib.util.find_spec, CONTEST))
    paths = [Path(next(iter(one.submodule_search_locations or [str(one.origin)]))) for one in specs]
    waiting = list(pins.items())
    for pin, with_dependencies in waiting:
        with suppress(InvalidRequirement, metadata.PackageNotFoundError):
            found = metadata.distribution((wanted := Requirement(pin)).name)
            record = (found.read_text("RECORD") or "").splitlines()  # `files` is slow on torch's
            tops = {line.split(",")[0].split("/")[0] for line in record} - {"..", "__pycache__"}
            paths += [Path(str(found.locate_file(top))) for top in tops if top[-4:] != ".pth"]
            extras = [{"extra": extra} for extra in ("", *wanted.extras)]
            for other in map(Requirement, (found.requires or []) if with_dependencies else []):
                is_needed = not other.marker or any(map(other.marker.evaluate, extras))
                if is_needed and (str(other), True) not in waiting:
                    waiting.append((str(other), True))
    return paths
