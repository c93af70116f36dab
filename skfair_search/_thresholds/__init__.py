"""Decision rules, threshold grids and the classifier that applies them."""
