"""The door for remote clients: mutual TLS, and a grid-mapfile from names to accounts."""
