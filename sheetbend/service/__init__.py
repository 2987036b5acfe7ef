"""The running program: a supervisor, its workers, and what they keep on disk."""
