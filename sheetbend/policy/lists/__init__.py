"""Compiles lists into the table that the blocking stage searches."""
