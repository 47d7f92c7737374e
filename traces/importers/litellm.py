"""Tools built on LiteLLM name a model as `provider/model`."""

from urllib.parse import urlsplit

from reheard.traces.providers import ALIASES, is_known_provider, provider_at


def provider_and_model(name: str, api_base: str = "") -> tuple[str | None, str | None]:
    """Splits a model's name. With an `api_base`, its host names the provider, not the prefix."""
    prefix, _, rest = name.partition("/")
    provider = None
    if rest and (prefix in ALIASES or is_known_provider(prefix)):
        provider, name = ALIASES.get(prefix, prefix), rest
    if host := urlsplit(api_base).hostname:
        provider = provider_at(host) or host
    return provider, name or None
