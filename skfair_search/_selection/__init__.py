"""The results table, its ranking and the refit."""
