"""The variables that lead a tool to the proxy, with no change to its configuration."""

import re
from collections.abc import Mapping
from contextlib import suppress

from reheard.proxy.routing.router import Router, Url, variable

_BASE_URL_NAME = re.compile(
    r"(?:\w+_)?(?:OPENAI|ANTHROPIC|CLAUDE|GEMINI|VERTEX|AZURE_AI|OPENROUTER|OLLAMA|VLLM|LM_STUDIO"
    r"|LITELLM|LLM|DEEPSEEK|GROQ|MISTRAL|XAI|TOGETHER|FIREWORKS|CEREBRAS|MOONSHOT)"
    r"(?:_\w+)?_(?:BASE_URL|API_BASE|API_URL)|AZURE_API_BASE|AZURE_OPENAI_ENDPOINT"
)
# What each SDK expects its base URL to end in.
_BASE_URLS = {
    "OPENAI_BASE_URL": "/v1",
    "OPENAI_API_BASE": "/v1",
    "ANTHROPIC_BASE_URL": "",
    "GOOGLE_GEMINI_BASE_URL": "",
    "GOOGLE_VERTEX_BASE_URL": "",
}


def base_urls(router: Router) -> dict[str, str]:
    return {name: router.address + path for name, path in _BASE_URLS.items()}


def proxy_variables(router: Router, environment: Mapping[str, str]) -> dict[str, str]:
    """Also tells `router` of the model hosts that `environment` names."""
    changes = {}
    for name in filter(_BASE_URL_NAME.fullmatch, environment):
        with suppress(ValueError):  # the tool will say what it thinks of such a URL
            url = Url.parse(environment[name])
            if url.origin.scheme == "http" or url.origin.is_loopback:
                changes[name] = router.alias(url)  # clients keep these away from HTTPS_PROXY
            else:
                router.watch(url.origin)
    for name in "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "OLLAMA_HOST":
        # A signature covers the URL, and Ollama's clients take no path, so neither gets an alias.
        with suppress(KeyError, ValueError):
            given = environment[name]
            origin = Url.parse(given if "://" in given else f"http://{given}").origin
            router.named_hosts.add((origin.host, origin.port if given[-1].isdigit() else None))
    if router.upstream:
        changes = base_urls(router) | changes

    settings = {"https_proxy": router.address}
    if router.named_hosts:  # which may speak plain HTTP
        settings["http_proxy"] = router.address
    # What the user exempts from their own proxy, the router now exempts. We must still see it.
    exempt = variable(environment, "no_proxy").replace(",", " ").split()
    exempt = [entry for entry in exempt if not router.covers_a_model_host(entry)]
    if variable(environment, "http_proxy", "all_proxy") and not router.named_hosts:
        exempt.append("127.0.0.1")  # or our own base URLs would be sent to their proxy
    if exempt or variable(environment, "no_proxy"):
        settings["no_proxy"] = ",".join(exempt)
    upper = {name.upper(): value for name, value in settings.items()}
    return changes | settings | upper | {"NODE_USE_ENV_PROXY": "1"}
