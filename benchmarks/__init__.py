"""Benchmarks and experiments. Run each with `python -m benchmarks.NAME`."""
