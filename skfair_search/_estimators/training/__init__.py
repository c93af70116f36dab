"""The training path that every fit shares."""
