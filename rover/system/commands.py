"""Commands that are printed for the user to run."""

import shlex
import sys
from pathlib import Path

import rover

_WITHOUT_RUN = {
    "train": (rover.SCRIPTS / "train.py", "--evaluate"),
    "replay": ("-Pm", "rover.report.replay"),
    "submit": ("-Pm", "rover.submission"),
}


def command(verb: str, *words: object) -> str:
    """`./run VERB WORDS`, as a line that works from any folder and whatever is on the PATH."""
    root = rover.SCRIPTS
    start: tuple[object, ...] = (sys.executable, *_WITHOUT_RUN[verb])
    if (root / ".venv").resolve() == Path(sys.prefix).resolve():
        start = (root / "run", verb)
    elif not rover.IS_INSTALLED:  # a checkout, in an environment of the user's own
        start = ("env", f"PYTHONPATH={root}", *start)
    return shlex.join(map(str, (*start, *words)))
