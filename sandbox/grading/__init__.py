"""Runs a grader and reads its results."""
