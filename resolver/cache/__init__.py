"""Finished answers as wire bytes, in memory and as stored."""
