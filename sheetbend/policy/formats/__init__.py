"""Readers of the text files that users give: lists, policy zones, zone files and hosts files."""
