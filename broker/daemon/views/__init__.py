"""Records turned into what the API shows."""
