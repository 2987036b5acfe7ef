"""The queues between sessions and the core. Knows no DNS and no transport."""
