"""Runs a tool behind the proxy."""
