"""Stands between a tool and its model, in one of two ways.

The relay (`server.py` and `mitm/`) is built on mitmproxy's internals, and serves `record`, `serve`
and `rerun`. The addon (`addon/`) uses its public hooks, and records inside a user's own mitmdump.
"""
