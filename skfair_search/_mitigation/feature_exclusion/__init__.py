"""The search for input columns to exclude."""
