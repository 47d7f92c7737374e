"""A sandboxed tool holds dummy keys. The real ones are put in here, on the way to the provider."""

import re
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import quote

from reheard.proxy.http import Request
from reheard.proxy.routing.router import Url
from reheard.traces.providers import provider_at

KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_MODEL_KEY = re.compile(r"API_?KEY|AUTH_TOKEN|BEARER_TOKEN|^HF_TOKEN$", re.IGNORECASE)
# How the variables that hold a provider's key begin, where that is not its own name.
_PREFIXES = {
    "anthropic": "ANTHROPIC|CLAUDE",
    "chatgpt": "OPENAI|CODEX",
    "google": "GOOGLE|GEMINI|VERTEX",
    "huggingface": "HF|HUGGINGFACE",
    "moonshotai": "MOONSHOT|KIMI",
    "openai": "OPENAI|CODEX",
    "vercel": "AI_GATEWAY|VERCEL",
    "x-ai": "XAI",
    "zhipuai": "ZHIPU",
}


class Keys:
    def __init__(self, dummies: Mapping[str, str], real: Mapping[str, str]) -> None:
        """Both lead from a variable's name to its value."""
        self._names = {dummy: name for name, dummy in dummies.items() if _MODEL_KEY.search(name)}
        self._real = real

    def put_in(self, request: Request, url: Url, *, chosen_by_user: bool) -> tuple[Request, Url]:
        """A key goes to the host that the user named, or to its own provider, and nowhere else."""
        provider = provider_at(url.origin.host) or "-"

        def real(value: str) -> str:
            scheme, space, dummy = value.rpartition(" ")
            name = self._names.get(dummy, "")
            belongs = chosen_by_user or re.match(_PREFIXES.get(provider, provider.upper()), name)
            return scheme + space + self._real[name] if belongs and name in self._real else value

        headers = [(k, real(v) if k.lower() in KEY_HEADERS else v) for k, v in request.headers]
        query = re.sub(
            r"(?<![^&])key=([\w-]+)", lambda key: f"key={quote(real(key[1]))}", url.query
        )
        return replace(request, headers=headers), replace(url, query=query)
