"""Ticks into decisions into scores, on either simulator. `contest.py` binds the contest's."""
