"""The search estimators."""
