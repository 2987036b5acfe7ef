"""What the program adds to the core's cache: its file, the shared second level, and flushing."""
