"""The user's own proxy, which stays in use behind ours."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from reheard.common.errors import InputError
from reheard.proxy.routing.url import DEFAULT_PORTS, Origin, Url


class UserProxy:
    """What `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` say."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        """Raises InputError if HTTPS has a proxy that we cannot use."""
        self._exempt = no_proxy_entries(environment)
        self._proxies: dict[str, Url] = {}
        self._unusable: dict[str, str] = {}
        """For a scheme whose proxy we cannot use, the reason."""
        for scheme in DEFAULT_PORTS:
            if name := proxy_variable(environment, scheme):
                given = environment[name]
                try:
                    self._proxies[scheme] = Url.parse(
                        given if "://" in given else f"http://{given}"
                    )
                except ValueError as error:
                    cause = "it is a SOCKS proxy" if given.lower().startswith("socks") else error
                    self._unusable[scheme] = (
                        f"{name} cannot be used: {cause}; set {scheme}_proxy to an HTTP proxy"
                    )
        if "https" in self._unusable:  # a tool may never ask for plain HTTP, so that can wait
            raise InputError(self._unusable["https"])

    def for_origin(self, origin: Origin) -> Url | None:
        """Returns the proxy through which `origin` must be reached. Raises InputError."""
        if not (self._proxies or self._unusable) or self._is_exempt(origin):
            return None
        if origin.scheme in self._unusable:
            raise InputError(self._unusable[origin.scheme])
        return self._proxies.get(origin.scheme)

    def _is_exempt(self, origin: Origin) -> bool:
        if origin.scheme == "http" and origin.is_loopback:
            return True
        for entry in self._exempt:
            with suppress(ValueError):  # the entry or the host is a name
                if "/" in entry and ip_address(origin.host) in ip_network(entry, strict=False):
                    return True
        exempt = {"no": ",".join(self._exempt)}
        return bool(proxy_bypass_environment(f"{origin.host}:{origin.port}", exempt))


def proxy_variable(environment: Mapping[str, str], scheme: str) -> str | None:
    """Returns the name of the variable that gives the proxy for a scheme."""
    return _first_set(environment, f"{scheme}_proxy", "all_proxy")


def no_proxy_entries(environment: Mapping[str, str]) -> list[str]:
    name = _first_set(environment, "no_proxy")
    return environment[name].replace(",", " ").split() if name else []


def _first_set(environment: Mapping[str, str], *names: str) -> str | None:
    """Tries each name in lower case before upper, as HTTP clients do."""
    spellings = (spelling for name in names for spelling in (name, name.upper()))
    return next(filter(environment.get, spellings), None)
