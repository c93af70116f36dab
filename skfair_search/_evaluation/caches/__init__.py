"""Caches of preprocessing and of finished fits."""
