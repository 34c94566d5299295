"""What people ask of the engine: submit, cancel, hold and retry."""
