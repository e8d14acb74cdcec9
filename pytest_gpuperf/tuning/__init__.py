"""The search for the fastest build of a test."""
