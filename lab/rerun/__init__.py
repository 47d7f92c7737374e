"""Runs today's build of a tool against a run's recorded replies."""
