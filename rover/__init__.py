"""Everything that `train.py` and `evaluate.py` stand on."""
