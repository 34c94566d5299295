"""The jobs and sites that the engine holds in memory, and their indexes."""
