"""Confidence bounds of metrics on held-out samples."""
