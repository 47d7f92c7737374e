"""Stores workspaces and restores them."""
