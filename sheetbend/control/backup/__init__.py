"""Backups: one file with what a user would miss. docs/backup.md describes the format."""
