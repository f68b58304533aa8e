"""Pictures of policies and runs: the HTML report and replays."""
