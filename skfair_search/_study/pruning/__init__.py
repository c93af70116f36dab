"""Skipping the remaining folds of unpromising candidates."""
