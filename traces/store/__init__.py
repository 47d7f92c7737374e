"""Reads runs from disk, and finds them by name."""
