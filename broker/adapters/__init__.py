"""Each adapter builds the commands of one batch system and parses its replies. Start with `base.py`."""
