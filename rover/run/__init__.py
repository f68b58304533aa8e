"""What surrounds the algorithm: launching, supervising, the budget and the files of a run."""
