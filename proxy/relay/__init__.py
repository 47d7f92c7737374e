"""Passes a tool's requests on and the replies back, straight from the event loop's callbacks."""
