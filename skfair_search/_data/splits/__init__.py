"""Cross-validation folds, training subsets and the holdout."""
