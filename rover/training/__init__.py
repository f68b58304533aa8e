"""The machinery around the algorithm in `train.py`."""
