"""The commands. Each reads its arguments, calls the rooms below, and prints."""
