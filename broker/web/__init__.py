"""`broker web`: one read-only page, served by an ordinary client."""
