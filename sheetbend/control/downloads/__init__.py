"""Downloads the lists that have a URL, and keeps the last good copy of each."""
