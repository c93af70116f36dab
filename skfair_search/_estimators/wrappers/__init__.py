"""Classifiers that wrap another estimator."""
