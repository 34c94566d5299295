"""The table of `--each`, as people and spreadsheets save it."""
