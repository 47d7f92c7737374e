"""Executes a run's actions again, and judges the new grade."""
