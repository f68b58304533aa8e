"""What a run finds out at start-up: which simulators and devices work, and agree."""
