"""The daemon: the main loop around the engine, the sites' agents, and the API."""
