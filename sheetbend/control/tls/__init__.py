"""The server's certificate: given or self-made, and renewed."""
