"""Numbers, dates and durations that are stored as text."""
