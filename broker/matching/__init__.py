"""Work out where a job fits, and where it would start first."""
