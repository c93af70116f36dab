"""Sensitive features and the groups that they define."""
