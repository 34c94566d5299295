"""One agent for each site, which carries the engine's actions out there."""
