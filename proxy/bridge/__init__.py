"""Sends a tool's calls to another model or wire."""
