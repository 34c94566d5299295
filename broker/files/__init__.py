"""The user's end of a transfer."""
