"""Takes the snapshot of a job's inputs at a submit or a retry."""
