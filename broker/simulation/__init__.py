"""Virtual sites and virtual time around the real engine."""
