"""Scorers, fairness metrics and objectives, with their confidence bounds."""
