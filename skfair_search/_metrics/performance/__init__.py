"""Scorers as metrics."""
