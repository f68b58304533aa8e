"""Building the ZIP, and the rules for one."""

import io
import stat
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from rover.errors import RoverError
from rover.submission.dockerfile import Problem, check_dockerfile

MAX_BYTES, MAX_UNPACKED_BYTES, MAX_FILES = 32 * 2**20, 128 * 2**20, 512
AT_ROOT = ("Dockerfile", "train.py", "README.md")
ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar", ".whl")
WEIGHTS = (".safetensors", ".pt", ".pth", ".ckpt", ".onnx", ".npz", ".npy", ".pkl", ".h5")
PACKAGE = Path(__file__).parent.parent
HOME_ONLY = ("report", "submission", "sim/env.py")


def source_files() -> dict[str, Path]:
    """What the platform needs, by its path in the ZIP."""
    root = PACKAGE.parent
    files = {name: root / name for name in ("train.py", "agent.py", "rms.py")}
    for name in ("Dockerfile", "README.md"):
        installed = PACKAGE / "submission" / name  # where a wheel carries it
        files[name] = installed if installed.exists() else root / name
    for path in PACKAGE.rglob("*.py"):
        inner = path.relative_to(PACKAGE)
        hidden = any(part.startswith(".") for part in inner.parts)
        if not hidden and not any(map(inner.is_relative_to, HOME_ONLY)):
            files[path.relative_to(root).as_posix()] = path
    return files


def build(path: Path) -> None:
    """The same sources give the same bytes, whatever their times, modes and line ends."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, source in sorted(source_files().items()):
            entry = zipfile.ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
            entry.create_system, entry.external_attr = 3, (stat.S_IFREG | 0o644) << 16
            archive.writestr(
                entry, source.read_bytes().replace(b"\r\n", b"\n"), zipfile.ZIP_DEFLATED
            )


def check(path: Path, name: str) -> list[Problem]:
    """Every rule that the ZIP at `path`, which the user knows as `name`, breaks."""
    if (size := path.stat().st_size) > MAX_BYTES:
        return [Problem(name, None, f"the ZIP must be at most 32 MiB, but has {size:,} bytes")]
    try:
        with zipfile.ZipFile(path) as archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
            if too_big := list(_check_size(name, entries)):
                return too_big
            return list(_check_contents(archive, entries))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise RoverError(f"{name} cannot be read as a ZIP: {error}") from error


def _check_size(name: str, entries: list[zipfile.ZipInfo]) -> Iterator[Problem]:
    if len(entries) > MAX_FILES:
        yield Problem(name, None, f"the ZIP may hold {MAX_FILES} files, but has {len(entries):,}")
    if (size := sum(entry.file_size for entry in entries)) > MAX_UNPACKED_BYTES:
        yield Problem(name, None, f"the ZIP may unpack to 128 MiB, but holds {size:,} bytes")


def _check_contents(archive: zipfile.ZipFile, entries: list[zipfile.ZipInfo]) -> Iterator[Problem]:
    files = {}
    for name, count in Counter(entry.filename for entry in entries).items():
        if count > 1:
            yield Problem(name, None, f"this name is in the ZIP {count} times")
    for entry in entries:
        path = PurePosixPath(entry.filename)
        if path.is_absolute() or ".." in path.parts:
            yield Problem(entry.filename, None, "paths must stay inside the ZIP")
        # The Finder's notes on other files count toward the limits, and are otherwise harmless.
        elif "__MACOSX" not in path.parts and path.name != ".DS_Store":
            files[str(path)] = content = archive.read(entry)
            if rule := _broken_by(entry, content):
                yield Problem(entry.filename, None, rule)

    wrappers = [name.removesuffix("train.py") for name in files if name.endswith("/train.py")]
    if wrappers and not files.keys() & {"Dockerfile", "train.py"}:
        wrapper = min(wrappers, key=len)
        yield Problem(wrapper, None, "files must be at the ZIP's root: zip this folder's contents")
        files = {name.removeprefix(wrapper): content for name, content in files.items()}
    for name in AT_ROOT:
        if name not in files:
            yield Problem(name, None, "this file must be at the ZIP's root, and is missing")
    if "Dockerfile" in files:
        yield from check_dockerfile(files)


def _broken_by(entry: zipfile.ZipInfo, content: bytes) -> str | None:
    name = entry.filename.lower()
    if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG):
        return "symbolic links and special files are not allowed"
    is_safetensors = content[4:10] == b'\0\0\0\0{"'
    if name.endswith(WEIGHTS) or is_safetensors:
        return "ready-made weights are not allowed"
    stream = io.BytesIO(content)
    is_tar = bool(content.strip(b"\0")) and tarfile.is_tarfile(stream)
    if name.endswith(ARCHIVES) or is_tar or zipfile.is_zipfile(stream):
        return "nested archives are not allowed"
    return None
