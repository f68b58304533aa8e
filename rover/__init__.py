"""Everything that `train.py` and `evaluate.py` stand on."""

import sys
from pathlib import Path

_PACKAGE = Path(__file__).parent
IS_INSTALLED = (_PACKAGE / "scripts" / "train.py").is_file()
# The folder of train.py, evaluate.py, agent.py and rms.py.
SCRIPTS = _PACKAGE / "scripts" if IS_INSTALLED else _PACKAGE.parent

if IS_INSTALLED:  # last, so that they hide no one else's modules of the same names
    sys.path.append(str(SCRIPTS))


def locate(name: str) -> Path:
    """Where a file of the project is, from its path in a checkout."""
    return (_PACKAGE.parent if IS_INSTALLED and name.startswith("rover/") else SCRIPTS) / name
