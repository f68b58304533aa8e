"""What the env and the tools show of a simulator."""
