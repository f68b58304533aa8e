"""Other trainers, on our simulator and runner, for the race."""
