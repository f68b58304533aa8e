"""Writing a ZIP, and checking one by reading alone."""

import io
import stat
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from rover.submission import dockerfile
from rover.submission.dockerfile import HOME, Image, Problem
from rover.submission.private import private_part
from rover.system.errors import RoverError
from rover.system.imports import reach

MAX_BYTES, MAX_UNPACKED_BYTES, MAX_FILES = 32 * 2**20, 128 * 2**20, 512
AT_ROOT = ("Dockerfile", "train.py", "README.md")
ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar", ".whl")
COMPRESSED = (b"\x1f\x8b\x08", b"\xfd7zXZ\0", b"7z\xbc\xaf", b"Rar!\x1a", b"\x28\xb5\x2f\xfd")
WEIGHTS = (".safetensors", ".pt", ".pth", ".ckpt", ".onnx", ".npz", ".npy", ".pkl", ".h5")


@dataclass
class Submission:
    problems: list[Problem]
    files: dict[str, bytes] = field(default_factory=dict)
    image: Image = field(default_factory=Image)


def write(path: Path, files: Mapping[str, bytes]) -> None:
    """The same files give the same bytes, whatever their times and modes."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in sorted(files.items()):
            entry = zipfile.ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
            entry.create_system, entry.external_attr = 3, (stat.S_IFREG | 0o644) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)


def read(path: Path, name: str) -> Submission:
    """The ZIP at `path`, which the user knows as `name`, with all that is wrong with it."""
    if not path.is_file():
        raise RoverError(f"{name}: {'not a' if path.exists() else 'no such'} file; expected a ZIP")
    if (size := path.stat().st_size) > MAX_BYTES:
        rule = f"the ZIP must be at most 32 MiB, but has {size:,} bytes"
        return Submission([Problem(name, None, rule)])
    try:
        with zipfile.ZipFile(path) as archive:
            entries = [one for one in archive.infolist() if not one.filename.endswith(("/", "\\"))]
            if too_big := list(_check_size(name, entries)):
                return Submission(too_big)
            contents = [(entry, archive.read(entry)) for entry in entries]
    except Exception as error:  # each compression method has errors of its own
        raise RoverError(f"{name} cannot be read as a ZIP: {error}") from error

    files, problems = _files(contents)
    wrappers = [name.removesuffix("train.py") for name in files if name.endswith("/train.py")]
    if wrappers and not files.keys() & {"Dockerfile", "train.py"}:
        wrapper = min(wrappers, key=len)
        rule = "files must be at the ZIP's root: zip this folder's contents"
        problems.append(Problem(wrapper, None, rule))
        files = {name.removeprefix(wrapper): content for name, content in files.items()}
    for name in AT_ROOT:
        if name not in files:
            rule = "this file must be at the ZIP's root, and is missing"
            problems.append(Problem(name, None, rule))
    if "Dockerfile" not in files:
        return Submission(problems)
    if ".dockerignore" in files:
        rule = "the build will obey it, but the check and an imitation do not"
        problems.append(Problem(".dockerignore", None, rule, fatal=False))
    image, broken = dockerfile.read(files)
    if dockerfile.ENTRY_POINT in image.files:
        broken += _check_sources(files, image)
    return Submission(list(dict.fromkeys(problems + broken)), files, image)


def _check_sources(files: Mapping[str, bytes], image: Image) -> Iterator[Problem]:
    """Of the ZIP's own modules. A missing package is for the rehearsal to find."""
    copied = {path.removeprefix(f"{HOME}/"): files[name] for path, name in image.files.items()}
    found = reach({**files, **copied}.get)
    for name in sorted(found.files - copied.keys()):
        yield Problem(name, None, "train.py imports it, but the Dockerfile does not COPY it")
    for name, error in sorted(found.unreadable.items()):
        yield Problem(name, error.lineno, f"Python cannot read this file: {error.msg}")


def _check_size(name: str, entries: list[zipfile.ZipInfo]) -> Iterator[Problem]:
    if len(entries) > MAX_FILES:
        yield Problem(name, None, f"the ZIP may hold {MAX_FILES} files, but has {len(entries):,}")
    if (size := sum(entry.file_size for entry in entries)) > MAX_UNPACKED_BYTES:
        yield Problem(name, None, f"the ZIP may unpack to 128 MiB, but holds {size:,} bytes")


def _files(contents: list[tuple[zipfile.ZipInfo, bytes]]) -> tuple[dict[str, bytes], list[Problem]]:
    """The entries by path, and what is wrong with each."""
    files, problems = {}, []
    paths = [PurePosixPath(entry.filename.replace("\\", "/")) for entry, _ in contents]
    counts = Counter([*paths, *{folder for path in paths for folder in path.parents}])
    if odd := [entry.filename for entry, _ in contents if "\\" in entry.filename]:
        rule = f"paths must use /, and {len(odd)} here use \\: pack the ZIP with another program"
        problems.append(Problem(odd[0], None, rule))
    for path, (entry, content) in zip(paths, contents, strict=True):
        if counts[path] > 1:
            problems.append(Problem(str(path), None, "this name is in the ZIP more than once"))
        if path.is_absolute() or ".." in path.parts:
            problems.append(Problem(entry.filename, None, "paths must stay inside the ZIP"))
        # The Finder's notes on other files count toward the limits, and are otherwise harmless.
        elif "__MACOSX" not in path.parts and path.name != ".DS_Store":
            files[str(path)] = content
            if broken := _broken_by(entry, content):
                problems.append(Problem(entry.filename, None, broken))
            if private := private_part(str(path), content):
                part, why = private
                problems.append(Problem(part, None, f"{why}, and the contest would get it", False))
    return files, problems


def _broken_by(entry: zipfile.ZipInfo, content: bytes) -> str | None:
    name = entry.filename.lower()
    if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG):
        return "symbolic links and special files are not allowed"
    is_safetensors = content[4:10] == b'\0\0\0\0{"'
    if name.endswith(WEIGHTS) or is_safetensors:
        return "ready-made weights are not allowed"
    is_packed = content.startswith(COMPRESSED) or content[257:263] in (b"ustar\0", b"ustar ")
    try:
        is_packed |= zipfile.is_zipfile(io.BytesIO(content))
    except zipfile.BadZipFile:  # a part of one that spans disks
        is_packed = True
    return "nested archives are not allowed" if is_packed or name.endswith(ARCHIVES) else None
