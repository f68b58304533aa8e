"""Builds, checks and rehearses the ZIP that the contest takes."""
