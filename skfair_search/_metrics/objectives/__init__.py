"""Interpretability, robustness and inference cost."""
