"""How long a web page waits for its names, on a small signed Internet with distance and loss."""
