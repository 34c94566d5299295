"""The wiring: main loop, timers, routes and metrics."""
