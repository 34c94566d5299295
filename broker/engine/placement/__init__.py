"""The choice of the next job to leave the gateway, and of its site."""
