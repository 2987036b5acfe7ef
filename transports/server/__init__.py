"""Listeners. Each connection is a link, which joins a socket to a session of the boundary."""
