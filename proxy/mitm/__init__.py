"""The relay. Every import of mitmproxy's internals is in this folder."""
