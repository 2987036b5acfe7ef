"""Resolves ahead of need: what a household keeps asking for, and what usually follows a name."""
