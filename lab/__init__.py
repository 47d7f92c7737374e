"""Whole experiments, put together from the rooms below."""
