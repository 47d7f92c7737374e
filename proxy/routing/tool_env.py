"""The variables that lead a tool to the proxy, with no change to its configuration."""

import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from reheard.proxy.routing.router import Router
from reheard.proxy.routing.url import Url
from reheard.proxy.routing.user_proxy import no_proxy_entries, proxy_variable
from reheard.traces.providers import PROVIDERS

_SERVER_WORDS = [word for provider in PROVIDERS.values() for word in provider.url_words]
_SERVER_WORDS += ["LM_STUDIO", "LITELLM", "LLM"]
_BASE_URL_NAME = re.compile(
    rf"(?:\w+_)?(?:{'|'.join(_SERVER_WORDS)})(?:_\w+)?_(?:BASE_URL|API_BASE|API_URL)"
    r"|AZURE_API_BASE|AZURE_OPENAI_ENDPOINT"
)
# These get no alias, since a signature covers the URL, and `ollama serve` listens on its variable.
# Each has the port that its clients assume.
_HOST_VARIABLES = {"AWS_ENDPOINT_URL_BEDROCK_RUNTIME": 443, "OLLAMA_HOST": 11434}
# Interactive Codex leaves its calls to a shared daemon, which keeps the environment of whichever
# session started it. With this variable set, even to nothing, Codex makes them itself.
_UNLESS_SET = {"CODEX_EXEC_SERVER_URL": ""}


def base_urls(router: Router) -> dict[str, str]:
    """Returns each SDK's base-URL variable, set to the proxy."""
    return {
        name: router.address + path
        for provider in PROVIDERS.values()
        for name, path in provider.base_urls.items()
    }


def proxy_variables(router: Router, environment: Mapping[str, str]) -> dict[str, str]:
    """Returns what to add to `environment`, and tells `router` of the model hosts that it names."""
    changes = base_urls(router) if router.upstream else {}
    for name in filter(_BASE_URL_NAME.fullmatch, environment):
        with suppress(ValueError):  # the tool will say what it thinks of such a URL
            url = Url.parse(environment[name])
            if url.origin.scheme == "http" or url.origin.is_loopback:
                changes[name] = router.alias(url)  # clients keep these away from HTTPS_PROXY
            else:
                router.add_model_server(url.origin)
    for name, usual_port in _HOST_VARIABLES.items():
        if given := environment.get(name, "").strip():
            with suppress(ValueError):  # likewise
                router.named_hosts |= _hosts_in(given, usual_port)

    settings = {"https_proxy": router.address}
    if router.named_hosts:  # which may speak plain HTTP
        settings["http_proxy"] = router.address
    # What the user exempts from their own proxy, the router now exempts. We must still see it.
    given_exempt = no_proxy_entries(environment)
    exempt = [entry for entry in given_exempt if not router.covers_a_model_host(entry)]
    if proxy_variable(environment, "http") and not router.named_hosts:
        exempt.append("127.0.0.1")  # or our own base URLs would be sent to their proxy
    if exempt or given_exempt:
        settings["no_proxy"] = ",".join(exempt)
    upper = {name.upper(): value for name, value in settings.items()}
    unset = {name: value for name, value in _UNLESS_SET.items() if name not in environment}
    return changes | settings | upper | unset | {"NODE_USE_ENV_PROXY": "1"}


def _hosts_in(given: str, usual_port: int) -> set[tuple[str, int]]:
    """Reads `host`, `host:port`, `:port` or a URL. Clients differ on the port of a bare URL."""
    parts = urlsplit(given if "://" in given else f"//{given}")
    host = parts.hostname or "127.0.0.1"
    if parts.port:
        return {(host, parts.port)}
    if parts.scheme:
        return {(host, usual_port), (host, Url.parse(given).origin.port)}
    return {(host, usual_port)}
