"""Tools built on LiteLLM name a model as `provider/model`."""

from urllib.parse import urlsplit

from reheard.traces.providers import is_known_provider, provider_at

_ALIASES = {
    "bedrock": "aws",
    "fireworks_ai": "fireworks",
    "gemini": "google",
    "github_copilot": "github-copilot",
    "hosted_vllm": "vllm",
    "moonshot": "moonshotai",
    "ollama_chat": "ollama",
    "together_ai": "together",
    "vertex_ai": "google",
    "xai": "x-ai",
}


def provider_and_model(name: str, api_base: str = "") -> tuple[str | None, str | None]:
    """With an `api_base`, the prefix names only the wire, and the host names the provider."""
    prefix, _, rest = name.partition("/")
    provider = None
    if rest and (prefix in _ALIASES or is_known_provider(prefix)):
        provider, name = _ALIASES.get(prefix, prefix), rest
    if host := urlsplit(api_base).hostname:
        provider = provider_at(host) or host
    return provider, name or None
