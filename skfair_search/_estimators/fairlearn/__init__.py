"""The adapter for fairlearn's mitigators."""
