"""One module for each batch system: build its commands, parse its replies."""
