"""Whole experiments, put together from the layers below."""
