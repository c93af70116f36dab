"""Methods that train fairer variants of the best candidates."""
