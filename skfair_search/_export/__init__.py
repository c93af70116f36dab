"""Exporting fitted models as plain scikit-learn estimators."""
