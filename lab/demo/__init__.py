"""The demo, with a scripted model."""
