"""The commands. Each reads its arguments, calls the layers below, and prints."""
