"""The listener for remote clients: mutual TLS, and a grid-mapfile that maps names to accounts."""
