"""A stand-in for the contest's simulator: its API, strictly, over trivial physics.

STAND_IN_EDITION is 12, 0.16, or `brief` for short trials. STAND_IN_FAULT changes one part of
the API.
"""

import os

from arena.faults import misbehave

misbehave("import")
LATER = os.environ.get("STAND_IN_EDITION") == "0.16"
FAULT = os.environ.get("STAND_IN_FAULT")
BRIEF = os.environ.get("STAND_IN_EDITION") == "brief"
