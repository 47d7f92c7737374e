"""The relay, which is built on mitmproxy's internal layers."""
