"""Commands that are printed for the user to run."""

import shlex
import shutil
import sys
from pathlib import Path

import rover


def command(verb: str, *words: object) -> str:
    """`./run VERB WORDS` as a line that works from any folder, in a checkout or from the wheel."""
    start = [rover.SCRIPTS / "run", verb]
    if not Path(start[0]).is_file():
        start = [sys.executable, *_WITHOUT_RUN[verb]]
    return shlex.join(map(str, (*start, *words)))
