"""The state of a running search, which strategies submit trials to."""
