"""Prints results and notices."""
