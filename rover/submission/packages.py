"""The packages that an image will have, and the imports that it could not satisfy."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rover import contest
from rover.imports import Import, Need, reach, source_of
from rover.submission.dockerfile import HOME, Image, Problem

BASE = {"torch": "torch", "numpy": "numpy", "gymnasium": "gymnasium", "pyyaml": "yaml"}
CONTEST = {name.split(".")[0] for name in (contest.SIMULATOR, contest.STARTER, contest.PROTOCOL)}
STANDARD = sys.stdlib_module_names - {"asynchat", "asyncore", "distutils", "imp", "smtpd"}
UNUSED_IN_TRAINING = {("rover/statistics.py", "scipy"), ("rover/sim/ptx.py", "numba_cuda")}
EXTENSIONS = (".so", ".c", ".cc", ".cpp", ".cu", ".pyx", ".rs")


@dataclass
class Packages:
    """As this machine's copies of the image's distributions describe them."""

    modules: set[str] = field(default_factory=lambda: {*BASE.values(), *CONTEST})
    records: set[Path] = field(default_factory=set)  # their .dist-info folders
    absent: list[str] = field(default_factory=list)  # the Dockerfile's pins that are not here
    differing: list[str] = field(default_factory=list)  # and those here at another version


def packages_of(image: Image) -> Packages:
    packages, seen = Packages(), set()

    def add(requirement: Requirement, with_dependencies: bool) -> str | None:
        """Returns the version that is installed here."""
        name = canonicalize_name(requirement.name)
        packages.modules.add(name.replace("-", "_"))
        try:
            found = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            return None
        if (key := (name, with_dependencies, *sorted(requirement.extras))) not in seen:
            seen.add(key)
            for top in {line.split(",")[0].split("/")[0] for line in _record(found)}:
                if top.endswith(".dist-info"):
                    packages.records.add(Path(str(found.locate_file(top))))
                elif (module := top.split(".")[0]).isidentifier() and module != "__pycache__":
                    packages.modules.add(module)
            extras = [{"extra": extra} for extra in ("", *requirement.extras)]
            for other in map(Requirement, (found.requires or []) if with_dependencies else []):
                if not other.marker or any(map(other.marker.evaluate, extras)):
                    add(other, True)
        return found.version

    for name in BASE:
        add(Requirement(name), True)
    for pin, with_dependencies in image.pins.items():
        with suppress(InvalidRequirement):  # the Dockerfile's check names it
            version = add(requirement := Requirement(pin), with_dependencies)
            if version is None:
                packages.absent.append(pin)
            elif not requirement.specifier.contains(version, prereleases=True):
                packages.differing.append(f"{requirement.name} {version} in place of {pin}")
    return packages


def _record(distribution: metadata.Distribution) -> list[str]:
    """`Distribution.files` takes a second over torch's."""
    return (distribution.read_text("RECORD") or "").splitlines()


def check_imports(files: Mapping[str, bytes], image: Image) -> Iterator[Problem]:
    """Name each module that the image's train.py can ask for and would not find."""
    in_image = {path.removeprefix(f"{HOME}/"): files[name] for path, name in image.files.items()}
    found, packages = reach(in_image.get), packages_of(image)
    for file, error in found.unreadable.items():
        rule = f"Python cannot read this file: {error.msg}"
        yield Problem(file, error.lineno, rule, found.files[file] > Need.OPTIONAL)

    # Reading cannot tell what these bring, so there it is for the build to find a missing module.
    is_sure = not (image.has_unknown_modules or packages.absent)
    is_sure &= not any(path.endswith(EXTENSIONS) for path in in_image)
    moves_path = "PYTHONPATH" in image.environment
    moves_path |= any(b"sys.path." in in_image[file] for file in found.files)

    def is_there(wanted: Import) -> bool:
        top = wanted.module.split(".")[0]
        if source_of(top, in_image.get):
            return False
        elsewhere = any(f"/{top}/" in path or path.endswith(f"/{top}.py") for path in image.files)
        return top in STANDARD or top in packages.modules or (moves_path and elsewhere)

    named = set()
    for wanted in sorted(found.outside, key=lambda one: -one.need):
        module, top = wanted.module, wanted.module.split(".")[0]
        unused = (wanted.file, top) in UNUSED_IN_TRAINING
        if not wanted.need or unused or module in named or is_there(wanted):
            continue
        named.add(module)
        if source_of(module, files.get):
            fatal, cause = True, f"the Dockerfile does not COPY it to {HOME}"
        elif source_of(top, files.get):
            fatal, cause = is_sure, "the ZIP lacks it"
        else:
            fatal = is_sure and wanted.need == Need.CERTAIN
            cause = "it is not in the ZIP, and the Dockerfile does not install it by that name"
        verb = "imports" if wanted.need == Need.CERTAIN else "may import"
        yield Problem(wanted.file, wanted.line, f"this {verb} {module}, but {cause}", fatal)
