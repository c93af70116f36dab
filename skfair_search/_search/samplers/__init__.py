"""Search spaces, and sampling candidates from them."""
