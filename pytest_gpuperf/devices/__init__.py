"""Devices run and time programs."""
