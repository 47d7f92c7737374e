"""Stands between a tool and its model, in one of two ways.

The relay (`server.py` and `relay/`) serves `record`, `serve` and `rerun`, with mitmproxy's internal
layers (`mitm/`) for TLS. The addon (`addon/`) uses its public hooks, in a user's own mitmdump.
"""
