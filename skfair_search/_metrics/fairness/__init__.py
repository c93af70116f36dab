"""Named and custom fairness metrics."""
