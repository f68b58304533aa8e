"""Makes the stand-ins misbehave.

STAND_IN_MISHAP is `site:how:times:after`: at that site, that many times, after so many calls over
all processes. Each call adds a character to the file STAND_IN_TALLY, which is `x` where it struck.
"""

import faulthandler
import os
import time

SITE, HOW, TIMES, AFTER = os.environ.get("STAND_IN_MISHAP", "::0:0").split(":")


def strikes(site):
    if site != SITE:
        return False
    with open(os.environ["STAND_IN_TALLY"], "ab", buffering=0) as tally:
        due = 0 <= tally.tell() - int(AFTER) < float(TIMES)
        tally.write(b"x" if due else b".")
        return due


def misbehave(site):
    if strikes(site):
        if HOW == "hang":
            time.sleep(3600)
        if HOW == "abort":
            faulthandler.disable()  # which pytest has turned on
            os.abort()
        raise RuntimeError(f"the stand-in's {site} failed")
