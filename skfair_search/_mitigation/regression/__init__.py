"""`mitigate=True` for regressors: adjusted targets and group weights."""
