"""Digests of data, estimators and user code."""
