"""The encoder of raw tables."""
