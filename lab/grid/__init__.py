"""Runs tools by models by tasks."""
