"""Testing constraints and baselines on held-out samples."""
