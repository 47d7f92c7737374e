"""Reads and generates tasks."""
