"""Job files of every format, read into the one model. `recognise.read_description` is the way in."""
