"""Decides where a request goes, and how a tool finds the proxy."""
