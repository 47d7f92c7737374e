"""HTTP and HTTPS URLs, in the parts that routing needs."""

import ipaddress
from dataclasses import dataclass
from typing import Self
from urllib.parse import unquote, urlsplit

DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True, slots=True)
class Origin:
    scheme: str
    host: str
    port: int

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            address = ipaddress.ip_address(self.host)
        except ValueError:
            return self.host == "localhost" or self.host.endswith(".localhost")
        return address.is_loopback or address.is_unspecified

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"


@dataclass(frozen=True, slots=True)
class Url:
    origin: Origin
    path: str = ""
    query: str = ""
    userinfo: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads an HTTP or HTTPS URL, or raises ValueError."""
        parts = urlsplit(text.strip())
        if parts.scheme not in DEFAULT_PORTS or not parts.hostname:
            raise ValueError("it must begin with http:// or https:// and name a host")
        host = parts.hostname.encode("idna").decode()
        origin = Origin(parts.scheme, host, parts.port or DEFAULT_PORTS[parts.scheme])
        return cls(origin, parts.path, parts.query, unquote(parts.netloc.rpartition("@")[0]))

    @property
    def target(self) -> str:
        return (self.path or "/") + (f"?{self.query}" if self.query else "")

    def __str__(self) -> str:
        return f"{self.origin}{self.target}"
