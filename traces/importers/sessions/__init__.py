"""Logs that a tool keeps adding to. A session and its subagents, in any number of files, are a run.

A fork repeats its parent's calls, so each call gets an `origin` that is the same in every copy.
Runs keep those copies, and a bill counts each origin once.
"""
