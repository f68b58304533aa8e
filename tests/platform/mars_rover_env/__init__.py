"""A stand-in for the contest's simulator: its API, strictly, over trivial physics.

STAND_IN_EDITION is 12 or 0.16. STAND_IN_FAULT makes one part of the platform misbehave.
"""

import os

LATER = os.environ.get("STAND_IN_EDITION") == "0.16"
FAULT = os.environ.get("STAND_IN_FAULT")
