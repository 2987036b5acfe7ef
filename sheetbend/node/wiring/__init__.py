"""Builds the parts of a running resolver from a configuration."""
