"""Finding the authoritative servers for a name, and asking them."""
