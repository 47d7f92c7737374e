"""Parsers and guards, ours and the user's, behind one interface."""
