"""Decides where each request goes, and which connections are looked into."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from reheard.common.errors import InputError
from reheard.proxy.http import Request
from reheard.proxy.routing.url import Origin, Url
from reheard.proxy.routing.user_proxy import UserProxy
from reheard.traces.providers import has_provider_under, provider_at
from reheard.traces.wires import Wire, wire_for
from reheard.traces.wires.recognize import API_VERSION, is_for_a_model, wire_of_request

_ALIAS = re.compile(r"/_reheard/(\d{1,4})(?=[/?]|$)")
_RUN_NAME = re.compile(r"/run/(\w[\w.-]{0,63})(?=/)", re.ASCII)


@dataclass(frozen=True, slots=True)
class Route:
    url: Url
    recorded: bool
    wire: Wire | None = None
    """None: the request is no model call."""
    run_name: str | None = None


class NoRouteError(Exception):
    """The message is for the tool's user."""


class Router:
    def __init__(
        self, upstream: str | None, hosts: Iterable[str], environment: Mapping[str, str]
    ) -> None:
        """`environment` is the user's own: their proxy settings apply behind us."""
        self.upstream = _parse(upstream, "--upstream") if upstream else None
        self.user_proxy = UserProxy(environment)
        self.port = 0
        """Our own, once it is known."""
        self.names_runs = False
        """Whether `/run/NAME` in front of a path names a run of its own."""
        self.only_forwards = False
        """Whether the recording is over, so that each request just goes where it was addressed."""
        self.named_hosts = {_host_and_port(host) for host in hosts}
        """Hosts to record, which may serve other things than models. No port means any."""
        self.aliases: list[Url] = []
        """The base URLs for which a path at the proxy stands."""
        self._model_servers = {self.upstream.origin} if self.upstream else set()

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def add_model_server(self, origin: Origin) -> None:
        self._model_servers.add(origin)

    def alias(self, url: Url) -> str:
        """Returns a base URL at the proxy that stands for `url`."""
        self.aliases.append(url)
        self.add_model_server(url.origin)
        query = f"?{url.query}" if url.query else ""
        return f"{self.address}/_reheard/{len(self.aliases) - 1}{url.path}{query}"

    def is_recorded(self, origin: Origin) -> bool:
        if self.only_forwards:
            return False
        return provider_at(origin.host) is not None or self.was_named(origin)

    def was_named(self, origin: Origin) -> bool:
        """Whether the user gave this host, in an option or a base-URL variable."""
        host, port = origin.host, origin.port
        return not self.named_hosts.isdisjoint([(host, port), (host, None)]) or any(
            (server.host, server.port) == (host, port) for server in self._model_servers
        )

    def covers_a_model_host(self, no_proxy_entry: str) -> bool:
        domain = no_proxy_entry.lower().lstrip("*.")
        hosts = {host for host, _ in self.named_hosts}
        hosts |= {origin.host for origin in self._model_servers if not origin.is_loopback}
        return (
            not domain
            or has_provider_under(domain.removesuffix(":443"))
            or any(f".{host}".endswith(f".{domain.partition(':')[0]}") for host in hosts)
        )

    def is_us(self, origin: Origin) -> bool:
        return origin.port == self.port and origin.is_loopback

    def route(self, request: Request, tunnel: Origin | None, *, reads_body: bool = False) -> Route:
        """Returns where a request goes, or raises NoRouteError.

        `tunnel` is where the tool believes its connection to lead. Telling a model call by its body
        takes time, so the path alone gives the wire unless `reads_body` or an upstream is set.
        """
        origin = tunnel
        path, _, query = request.target.partition("?")
        if not path.startswith(("/", "*")):
            try:
                absolute = Url.parse(request.target)
            except ValueError as error:
                raise NoRouteError(f"the request's URL cannot be used: {error}") from error
            origin, path, query = absolute.origin, absolute.path, absolute.query

        if origin and not self.is_us(origin):
            url = Url(origin, path, query)
            is_recorded = self.is_recorded(origin)
        elif (alias := _ALIAS.match(path)) and int(alias[1]) < len(self.aliases):
            known = self.aliases[int(alias[1])]
            url = Url(known.origin, path[alias.end() :], query, known.userinfo)
            is_recorded = not self.only_forwards
        else:
            return self._route_base_url(request, path, query)
        if not is_recorded:
            return Route(url, recorded=False)
        return self._route_recorded(request, url, reads_body=reads_body or bool(self.upstream))

    def _route_base_url(self, request: Request, path: str, query: str) -> Route:
        """Routes a request to our own base URL, which stands for the upstream."""
        if self.upstream is None and self.only_forwards:
            raise NoRouteError("the recording that this process was started in is over; restart it")
        if self.upstream is None:
            raise NoRouteError("no upstream is set; start reheard with --upstream URL")
        named = _RUN_NAME.match(path) if self.names_runs else None
        url = at_upstream(self.upstream, path[named.end() :] if named else path, query)
        if self.only_forwards:
            return Route(url, recorded=False)
        wire = _wire_by_path(request, unquote(url.path))
        return Route(url, recorded=True, wire=wire, run_name=named[1] if named else None)

    def _route_recorded(self, request: Request, url: Url, *, reads_body: bool) -> Route:
        """Routes a request to a recorded host, which also serves logins, files or MCP."""
        path = unquote(url.path)
        wire = _wire_by_path(request, path)
        if wire and reads_body and not self._is_surely_a_call(request, url.origin, path, wire):
            wire = wire_of_request(path, *request.content())
        if self.upstream and (wire or is_for_a_model(request.method, path, *request.content())):
            url = at_upstream(self.upstream, url.path, url.query)
        return Route(url, recorded=True, wire=wire)

    def _is_surely_a_call(self, request: Request, origin: Origin, path: str, wire: Wire) -> bool:
        if wire.is_request is None or request.wants_websocket:
            return True
        is_model_server = provider_at(origin.host) is not None or origin in self._model_servers
        return is_model_server and wire.usual_path is not None and path.endswith(wire.usual_path)


def _wire_by_path(request: Request, path: str) -> Wire | None:
    wire = wire_for(path)
    if request.method == "POST" or (wire and wire.has_websocket and request.wants_websocket):
        return wire
    return None


def _parse(url: str, setting: str) -> Url:
    try:
        return Url.parse(url)
    except ValueError as error:
        raise InputError(f"{setting} cannot be used: {error}") from error


def _host_and_port(text: str) -> tuple[str, int | None]:
    url = text if "://" in text else f"https://{text}"
    return _parse(url, f"--host {text}").origin.host, urlsplit(url).port


def at_upstream(upstream: Url, path: str, query: str) -> Url:
    """Returns the URL that an SDK would ask for, had it been given `upstream` as its base URL."""
    base = upstream.path.rstrip("/")
    if base and not path.startswith(f"{base}/"):
        wire = wire_for(unquote(path))
        if not (wire and wire.ignores_base_path):
            path = base + _below_base(path, base, wire)
    given = [pair for pair in upstream.query.split("&") if pair not in query.split("&")]
    return Url(upstream.origin, path, "&".join(filter(None, [query, *given])), upstream.userinfo)


def _below_base(path: str, base: str, wire: Wire | None) -> str:
    """Returns the part of `path` that the wire's SDK puts after its base URL."""
    base_has_version = API_VERSION.fullmatch(base, base.rfind("/")) is not None
    version = API_VERSION.search(path)
    if wire and wire.base_url_has_version and (version or base_has_version):
        endpoint = re.search(wire.path, path.rstrip("/"))
        if endpoint:
            return path[endpoint.start() :]
    if version is None:
        return path
    rest = path[version.end() :]
    is_under_a_wire = wire_for(path.rpartition("/")[0])  # as for counting tokens
    owner = wire or is_under_a_wire
    adds_version = version[0] != "/v1" or (owner is not None and not owner.base_url_has_version)
    return version[0] + rest if adds_version and not base_has_version else rest
