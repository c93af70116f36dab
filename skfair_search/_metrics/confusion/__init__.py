"""Confusion counts by group, and the rates computed from them."""
