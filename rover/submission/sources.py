"""Which of the project's files go into the ZIP."""

import os
import subprocess
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import rover
from rover.submission import dockerfile
from rover.submission.archive import AT_ROOT, MAX_FILES, MAX_UNPACKED_BYTES
from rover.submission.private import private_part
from rover.system.errors import RoverError
from rover.system.imports import reach

TEXT = (".py", ".md", "Dockerfile")  # the same in the ZIP, whatever a checkout's line ends


def gather(root: Path = rover.SCRIPTS) -> tuple[dict[str, bytes], list[str]]:
    """What train.py imports and what COPY lines name, and a line on each that was left out.

    Nothing ignored, linked or private goes in. The rehearsal shows whether training needed it.
    """
    is_installed = rover.IS_INSTALLED and root == rover.SCRIPTS
    locate = rover.locate if is_installed else root.joinpath

    def read(name: str) -> bytes | None:
        return locate(name).read_bytes() if locate(name).is_file() else None

    for name in AT_ROOT:
        if not locate(name).is_file():
            raise RoverError(f"the ZIP needs {locate(name)}, which is missing")
    image, _ = dockerfile.read({"Dockerfile": locate("Dockerfile").read_bytes()})
    wanted = {name for source in image.named for name in _named_by(source, root)}
    wanted |= {*reach(read).files, *AT_ROOT}
    ignored = _ignored(root, wanted)

    files: dict[str, bytes] = {}
    notes, room = [], MAX_UNPACKED_BYTES
    for name in sorted(wanted):
        path, reason = locate(name), None
        if not is_installed and path.resolve() != root.resolve() / name:
            reason = "it is behind a symbolic link"
        elif not path.is_file():
            reason = "it is a special file"
        elif name in ignored:
            reason = "git ignores it"
        elif (room := room - path.stat().st_size) < 0 or len(files) == MAX_FILES:
            raise RoverError(f"with {name}, the ZIP would hold over {MAX_FILES} files or 128 MiB")
        elif private := private_part(name, content := path.read_bytes()):
            reason = private[1]
        else:
            files[name] = content.replace(b"\r\n", b"\n") if name.endswith(TEXT) else content
        if reason and name in (*AT_ROOT, *image.named):
            raise RoverError(f"the submission needs {name}, which cannot be packed: {reason}")
        if reason:
            notes.append(f"Left out {name}: {reason}.")
    return files, notes


def _named_by(source: str, root: Path) -> Iterator[str]:
    """The files under a COPY line's source. `.` takes what is in the ZIP, and adds nothing."""
    for path in root.glob(source.replace("**", "*")) if source not in ("", "*") else ():
        if path.is_symlink() or not path.is_dir():
            yield path.relative_to(root).as_posix()
            continue
        for folder, folders, names in os.walk(path):
            links = [name for name in folders if Path(folder, name).is_symlink()]
            folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
            for name in (*names, *links):
                if not name.startswith("."):
                    yield Path(folder, name).relative_to(root).as_posix()


def _ignored(root: Path, names: Collection[str]) -> set[str]:
    """By the project's own repository: an installed package may lie in another's ignored folder."""
    # git gives up at a path behind a link.
    plain = [name for name in names if (root / name).resolve() == root.resolve() / name]
    with suppress(FileNotFoundError):
        if (root / ".git").exists():
            answer = subprocess.run(
                ["git", "-C", root, "check-ignore", "-z", "--stdin"],
                input=os.fsencode("\0".join(plain)),
                capture_output=True,
            )
            return set(os.fsdecode(answer.stdout).split("\0"))
    return set()
