"""Mitigation by a misclassification cost for each group and label."""
