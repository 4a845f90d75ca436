"""`receipt replay`: sends a bundle's requests to the user's own server."""
