"""Runs commands that see a copy of the workspace and little else."""
