"""`python -m rover.submission`: build the ZIP, check it, and rehearse it."""

import signal
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rover.submission import archive, container, defaults, rehearsal, sources
from rover.submission.dockerfile import BASE
from rover.system import flags
from rover.system.errors import RoverError, clear_errors, require_between
from rover.system.files import require_writable, staged
from rover.system.machine import outlive_the_log_reader


@dataclass(frozen=True)
class Options:
    """Build the contest's ZIP, check it against every rule, and train from it briefly."""

    output: Path = Path("submission.zip")
    """Where to put the ZIP. It is written only if it passes."""
    recipe: Path | None = None
    """A TOML file of settings, or a run's folder, for the platform to train with."""
    check: Path | None = None
    """Check this ZIP instead of building one. None of it is run."""
    rehearse: Path | None = None
    """Check this ZIP and then run its train.py, with your rights, instead of building one."""
    seconds: float | None = None
    """About how long to rehearse: a million ticks for each second. None means 2."""
    base: str | None = None
    """The image to build on. None means arena-base, or an imitation where that is absent."""


def check(path: Path, name: Path) -> archive.Submission:
    submission = archive.read(path, str(name))
    for problem in submission.problems:
        if not problem.fatal:
            print(f"Look at {problem}.")
    if fatal := [str(problem) for problem in submission.problems if problem.fatal]:
        raise RoverError("\n  ".join((f"{name} would fail on the platform:", *fatal)))
    print(f"{name} keeps every rule.")
    return submission


def approve(path: Path, name: Path, options: Options) -> None:
    submission, base = check(path, name), options.base or BASE
    absence = f"no {base} was found in Docker, Podman or buildah"
    if engine := container.engine_with(base):
        print(f"Rehearsing in the real image, which {engine.program} builds on {base}...")
        lines = rehearsal.in_image(submission, options.seconds, engine, base)
    elif options.base:
        raise RoverError(absence)
    else:
        print(f"Rehearsing in an imitation of the image, with no RUN line, since {absence}...")
        lines = rehearsal.in_imitation(submission, options.seconds)
        if not options.rehearse:
            lines.append(compile_for_gpu())
    print("Rehearsal:", "\n  ".join(lines))


def compile_for_gpu() -> str:
    """The one RUN line that an edit to the project can break."""
    from rover.sim import ptx  # loads numba

    if not ptx.has_compiler():
        return "The GPU's compiler is not installed here, so only the image's build will try it."
    ptx.load()
    return "The simulator compiles for a GPU."


def build(options: Options) -> None:
    recipe_file, settings = defaults.submitted(options.recipe)
    require_writable(options.output, ".zip")
    files, left_out = sources.gather()
    print(*settings, *left_out, sep="\n")
    files |= recipe_file
    own = [name for name in sorted(files) if not name.startswith("rover/")]
    print(f"Packing {', '.join(own)} and {len(files) - len(own)} files of rover/.")
    with tempfile.NamedTemporaryFile() as candidate:  # its own, in case another build is running
        archive.write(Path(candidate.name), files)
        approve(Path(candidate.name), options.output, options)
        with staged(options.output) as draft:
            draft.write_bytes(candidate.read())
    print(f"Wrote {options.output} ({options.output.stat().st_size:,} bytes).")


def main() -> None:
    outlive_the_log_reader()
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that the rehearsal ends too
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    with clear_errors():
        options = flags.parse(Options)
        require_between("seconds", options.seconds, 1, 2 * defaults.HOUR)
        if sum(map(bool, (options.check, options.rehearse, options.recipe))) > 1:
            raise RoverError("give only one of --check, --rehearse and --recipe")
        if options.check and (options.base or options.seconds):
            raise RoverError("--check runs nothing, so it would not use --base or --seconds")
        if options.check:
            check(options.check, options.check)
        elif options.rehearse:
            approve(options.rehearse, options.rehearse, options)
        else:
            build(options)


if __name__ == "__main__":
    main()
