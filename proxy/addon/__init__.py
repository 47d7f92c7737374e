"""The mitmproxy addon: records inside a user's own mitmdump or mitmweb, on public hooks."""
