"""The code that a result depends on: a script, and the user's and our modules that it imports."""

import ast
import hashlib
import importlib.metadata
import json
import os
from functools import cache
from pathlib import Path

import rover
from rover.system.errors import RoverError
from rover.system.imports import reach

LIBRARIES = ("numba", "numpy", "torch")


def digest(value: object) -> str:
    """Of bytes, or of anything that JSON can hold."""
    content = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()[:12]


class Sources:
    """Remembers each file as it was first read, and notices when one is edited."""

    def __init__(self) -> None:
        self._seen: dict[Path, tuple[object, str]] = {}
        on_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        self._installed = {Path(folder): _installed_in(Path(folder)) for folder in on_path}

    def of_file(self, path: Path) -> str:
        if path not in self._seen:
            self._seen[path] = _stamp(path), _meaning(path)
        return self._seen[path][1]

    def of_script(self, script: str) -> dict[str, str]:
        """A digest for each file that it can import, and the versions of the libraries."""
        versions = {name: importlib.metadata.version(name) for name in LIBRARIES}

        @cache
        def locate(name: str) -> Path:
            own = (root / name for root, files in self._installed.items() if name not in files)
            return next(filter(Path.is_file, (rover.locate(name), *own)), Path())

        def read(name: str) -> bytes | None:
            return locate(name).read_bytes() if locate(name).is_file() else None

        return versions | {name: self.of_file(locate(name)) for name in reach(read, script).files}

    def require_unchanged(self) -> None:
        for path, (stamp, meaning) in self._seen.items():
            if _stamp(path) != stamp and _meaning(path) != meaning:
                raise RoverError(
                    f"{path} was edited, so the experiment has stopped. Undo the edit to go on "
                    "from here, or run it again to use the edited file"
                )


def changed(before: dict[str, str], now: dict[str, str]) -> list[str]:
    return sorted({name for name, _ in before.items() ^ now.items()})


def _installed_in(folder: Path) -> set[str]:
    """The libraries' files, of which torch alone imports thousands."""
    records = (path.read_text("utf-8") for path in folder.glob("*.dist-info/RECORD"))
    return {line.partition(",")[0] for record in records for line in record.splitlines()}


def _stamp(path: Path) -> object:
    found = path.stat()
    return found.st_ctime_ns, found.st_size


def _meaning(path: Path) -> str:
    """Comments and layout do not count in Python."""
    content = path.read_bytes()
    try:
        return digest(ast.dump(ast.parse(content)) if path.suffix == ".py" else content)
    except (SyntaxError, ValueError) as error:
        raise RoverError(f"{path} is not valid Python: {error}") from error
