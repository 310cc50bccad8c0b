"""The tools that are timed: how each is given its work, runs it offline, and shows its results."""
