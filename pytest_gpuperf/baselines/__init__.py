"""Stored builds and their times."""
