"""The embedded simulator: a numba model of the contest's. It knows nothing about learning."""
