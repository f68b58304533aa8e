"""Building a ZIP's image and running it, with Docker, Podman or buildah."""

import re
import shutil
import subprocess
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rover.submission.dockerfile import BASE, USER

PROGRAMS = ("docker", "podman", "buildah")
_CHROOT = "--isolation=chroot"  # which also works inside another container


@dataclass(frozen=True)
class Engine:
    program: str

    def has(self, image: str) -> bool:
        return bool(shutil.which(self.program)) and self._succeeds("inspect", "--type=image", image)

    def remove(self, image: str) -> None:
        self._succeeds("rmi", image)

    def building(self, files: Mapping[str, bytes], folder: Path, base: str, tag: str) -> list[str]:
        """Unpack `files` into `folder`. Returns the command that builds them on `base`."""
        first_line = re.compile(rb"(?im)^((?:\xef\xbb\xbf)?\s*FROM\s+)" + BASE.encode())
        rebased = first_line.sub(lambda line: line[1] + base.encode(), files["Dockerfile"], 1)
        for name, content in {**files, "Dockerfile": rebased}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        options = [_CHROOT, "--layers"] if self.program == "buildah" else []
        return [self.program, "build", *options, "--force-rm", f"--tag={tag}", str(folder)]

    @contextmanager
    def running(self, image: str, output: Path, words: Sequence[str]) -> Iterator[list[str]]:
        """The command that runs `words` as the platform's user, with `output` as /output."""
        name = new_name()
        options = [f"--user={USER}:{USER}", f"--volume={output.absolute()}:/output:z"]
        try:
            if self.program == "buildah":
                self._succeeds("from", "--pull-never", f"--name={name}", image)
                yield ["buildah", "run", _CHROOT, "--tty=false", *options, name, "--", *words]
            else:
                options += ["--network=none", "--read-only", "--tmpfs=/tmp:exec,size=2g"]
                options += [f"--name={name}", f"--entrypoint={words[0]}"]
                yield [self.program, "run", *options, image, *words[1:]]
        finally:
            self._succeeds("rm", *["--force"] * (self.program != "buildah"), name)

    def _succeeds(self, *words: str) -> bool:
        return subprocess.run([self.program, *words], capture_output=True).returncode == 0


def engine_with(image: str) -> Engine | None:
    return next((engine for engine in map(Engine, PROGRAMS) if engine.has(image)), None)


def new_name() -> str:
    return f"rover-rehearsal-{uuid.uuid4().hex[:12]}"
