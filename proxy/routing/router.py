"""Decides where each request goes, and which connections are looked into."""

import ipaddress
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self
from urllib.parse import unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from reheard.common.errors import InputError
from reheard.traces.providers import has_provider_under, provider_at
from reheard.traces.wires import Wire, wire_for

_DEFAULT_PORTS = {"http": 80, "https": 443}
_ALIAS = re.compile(r"/_reheard/(\d{1,4})(?=[/?]|$)")
_RUN_NAME = re.compile(r"/run/(\w[\w.-]{0,63})(?=/)", re.ASCII)
_VERSION = re.compile(r"/v\d+(?:(?:alpha|beta|internal)\d*)?(?=[/:]|$)")
_OPENAI_ENDPOINT = re.compile(r"/(?:chat/completions|responses(?:/compact)?)/?$")


@dataclass(frozen=True, slots=True)
class Origin:
    scheme: str
    host: str
    port: int

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"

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
        """Raises ValueError for anything but an HTTP or HTTPS URL."""
        parts = urlsplit(text.strip())
        if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
            raise ValueError("it must begin with http:// or https:// and name a host")
        host = parts.hostname.encode("idna").decode()
        origin = Origin(parts.scheme, host, parts.port or _DEFAULT_PORTS[parts.scheme])
        return cls(origin, parts.path, parts.query, unquote(parts.netloc.rpartition("@")[0]))

    @property
    def target(self) -> str:
        return (self.path or "/") + (f"?{self.query}" if self.query else "")

    def __str__(self) -> str:
        return f"{self.origin}{self.target}"


@dataclass(frozen=True, slots=True)
class Route:
    url: Url
    recorded: bool
    run_name: str | None = None


class NoRouteError(Exception):
    """The message is for the tool's user."""


class Router:
    def __init__(
        self, upstream: str | None, hosts: Iterable[str], environment: Mapping[str, str]
    ) -> None:
        """`environment` is the user's own: their proxy settings apply behind us."""
        self.upstream = _parse(upstream, "--upstream") if upstream else None
        self.port = 0
        """Our own, once it is known."""
        self.names_runs = False
        self.named_hosts = {_host_and_port(host) for host in hosts}
        self._opened = {self.upstream.origin} if self.upstream else set()
        self._aliases: list[Url] = []
        self._no_proxy = variable(environment, "no_proxy")
        self._proxies = {
            scheme: _parse(url if "://" in url else f"http://{url}", f"{scheme.upper()}_PROXY")
            for scheme in _DEFAULT_PORTS
            if (url := variable(environment, f"{scheme}_proxy", "all_proxy"))
        }

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def watch(self, origin: Origin) -> None:
        self._opened.add(origin)

    def alias(self, url: Url) -> str:
        """A base URL at the proxy that stands for `url`."""
        self._aliases.append(url)
        self.watch(url.origin)
        query = f"?{url.query}" if url.query else ""
        return f"{self.address}/_reheard/{len(self._aliases) - 1}{url.path}{query}"

    def serves_models(self, host: str, port: int) -> bool:
        return provider_at(host) is not None or self.was_named(host, port)

    def was_named(self, host: str, port: int) -> bool:
        """Whether the user gave this host, in an option or a base-URL variable."""
        return not self.named_hosts.isdisjoint([(host, port), (host, None)]) or any(
            (origin.host, origin.port) == (host, port) for origin in self._opened
        )

    def covers_a_model_host(self, no_proxy_entry: str) -> bool:
        domain = no_proxy_entry.lower().lstrip("*.")
        hosts = {host for host, _ in self.named_hosts}
        hosts |= {origin.host for origin in self._opened if not origin.is_loopback}
        return (
            not domain
            or has_provider_under(domain.removesuffix(":443"))
            or any(f".{host}".endswith(f".{domain.partition(':')[0]}") for host in hosts)
        )

    def is_us(self, origin: Origin) -> bool:
        return origin.is_loopback and origin.port == self.port

    def proxy_for(self, origin: Origin) -> Url | None:
        """The user's own proxy, where their environment sends `origin` through one."""
        if origin.scheme == "http" and origin.is_loopback:
            return None
        bypass = proxy_bypass_environment(f"{origin.host}:{origin.port}", {"no": self._no_proxy})
        return None if bypass else self._proxies.get(origin.scheme)

    def route(self, target: str, tunnel: Origin | None) -> Route:
        """`tunnel` is where the tool believes this connection to lead."""
        origin, userinfo = tunnel, ""
        path, _, query = target.partition("?")
        if not target.startswith(("/", "*")):
            try:
                absolute = Url.parse(target)
            except ValueError as error:
                raise NoRouteError(f"the request's URL cannot be used: {error}") from error
            origin, path, query = absolute.origin, absolute.path, absolute.query

        if origin and not self.is_us(origin):
            if not self.serves_models(origin.host, origin.port):
                return Route(Url(origin, path, query), recorded=False)
            # A provider's host also serves logins and settings, which an upstream would not know.
            redirected = bool(wire_for(unquote(path)) or _VERSION.match(path))
        else:
            origin, redirected = None, True
            if (alias := _ALIAS.match(path)) and int(alias[1]) < len(self._aliases):
                known = self._aliases[int(alias[1])]
                origin, userinfo, path = known.origin, known.userinfo, path[alias.end() :]

        if self.upstream and redirected:
            named = _RUN_NAME.match(path) if self.names_runs and origin is None else None
            url = at_upstream(self.upstream, path[named.end() :] if named else path, query)
            return Route(url, recorded=True, run_name=named[1] if named else None)
        if origin is None:
            raise NoRouteError("no upstream is set; start reheard with --upstream URL")
        return Route(Url(origin, path, query, userinfo), recorded=True)


def variable(environment: Mapping[str, str], *names: str) -> str:
    """The first that is set, in lower case before upper, as HTTP clients read these."""
    spellings = (spelling for name in names for spelling in (name, name.upper()))
    return next(filter(None, map(environment.get, spellings)), "")


def _parse(url: str, setting: str) -> Url:
    try:
        return Url.parse(url)
    except ValueError as error:
        raise InputError(f"{setting} cannot be used: {error}") from error


def _host_and_port(text: str) -> tuple[str, int | None]:
    url = text if "://" in text else f"https://{text}"
    return _parse(url, f"--host {text}").origin.host, urlsplit(url).port


def at_upstream(upstream: Url, path: str, query: str) -> Url:
    base = upstream.path.rstrip("/")
    is_below = not path.startswith((f"{base}/", "/api/chat", "/api/generate"))
    if base and is_below:
        path = base + _below_base(path, base, wire_for(unquote(path)))
    given = [pair for pair in upstream.query.split("&") if pair not in query.split("&")]
    return Url(upstream.origin, path, "&".join(filter(None, [query, *given])), upstream.userinfo)


def _below_base(path: str, base: str, wire: Wire | None) -> str:
    """What the provider's SDK would put after its base URL. OpenAI's takes the version as part of
    the base, while Anthropic's and Google's add it themselves."""
    base_has_version = _VERSION.fullmatch(base, base.rfind("/")) is not None
    version = _VERSION.search(path)
    endpoint = _OPENAI_ENDPOINT.search(path)
    if endpoint and (version or base_has_version):
        return endpoint[0]
    if version is None:
        return path
    rest = path[version.end() :]
    adds_version = wire is not None or version[0] != "/v1" or rest.startswith("/messages")
    return version[0] + rest if adds_version and not base_has_version else rest
