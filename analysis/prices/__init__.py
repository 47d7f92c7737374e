"""Finds each call's price."""
