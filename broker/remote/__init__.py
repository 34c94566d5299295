"""All that touches a site."""
