"""Metrics by group, with confidence intervals."""
