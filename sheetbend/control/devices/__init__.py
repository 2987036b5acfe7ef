"""Settings that point other programs at this server."""
