"""Blocklists, allowlists and response policy zones."""
