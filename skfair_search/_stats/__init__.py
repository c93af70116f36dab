"""Confidence bounds, resampling and Pareto dominance on plain arrays."""
