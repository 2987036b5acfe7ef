"""Lists from their sources to the table that the blocking stage searches."""
