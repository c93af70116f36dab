"""Running tasks on joblib workers."""
