"""Answers a tool from a recording."""
