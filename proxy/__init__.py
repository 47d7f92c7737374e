"""The mitmproxy addon that stands between a tool and its model."""
