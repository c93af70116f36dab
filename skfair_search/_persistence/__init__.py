"""The saved format, its migrations and warm starts."""
