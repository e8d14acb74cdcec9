"""Turns what a test gives into programs. Past this package, nothing asks what kind of subject a program came from."""
