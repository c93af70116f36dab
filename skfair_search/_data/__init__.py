"""The dataset: features, target, sensitive features and splits."""
