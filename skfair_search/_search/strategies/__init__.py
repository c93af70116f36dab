"""One module per search strategy."""
