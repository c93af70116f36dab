"""Matplotlib displays of a search."""
