"""Builds as files that programs can load, with no pytest."""
