"""Fitting and scoring candidates on the folds."""
