"""Turns captured traffic into stored calls."""
