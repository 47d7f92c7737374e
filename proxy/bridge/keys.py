"""A sandboxed tool holds dummy keys. The real ones are put in here, on the way to the provider."""

import re
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import quote

from reheard.proxy.http import Request
from reheard.proxy.routing.url import Url
from reheard.traces.providers import PROVIDERS, provider_at
from reheard.traces.wires import WIRES

_AZURE_KEY_HEADER = "api-key"
KEY_HEADERS = (*dict.fromkeys(wire.key_header for wire in WIRES.values()), _AZURE_KEY_HEADER)
_MODEL_KEY = re.compile(r"API_?KEY|AUTH_TOKEN|BEARER_TOKEN|^HF_TOKEN$", re.IGNORECASE)


class Keys:
    def __init__(self, dummies: Mapping[str, str], real: Mapping[str, str]) -> None:
        """Both lead from a variable's name to its value."""
        self._names = {dummy: name for name, dummy in dummies.items() if _MODEL_KEY.search(name)}
        self._real = real

    def put_in(self, request: Request, url: Url, *, chosen_by_user: bool) -> tuple[Request, Url]:
        """Replaces dummies by real keys, for a host that the user named or the key's provider."""
        provider = PROVIDERS.get(provider_at(url.origin.host) or "")

        def real(value: str) -> str:
            scheme, space, dummy = value.rpartition(" ")
            name = self._names.get(dummy, "")
            belongs = chosen_by_user or (provider and provider.owns_key(name))
            return scheme + space + self._real[name] if belongs and name in self._real else value

        headers = [(k, real(v) if k.lower() in KEY_HEADERS else v) for k, v in request.headers]
        query = re.sub(
            r"(?<![^&])key=([\w-]+)", lambda key: f"key={quote(real(key[1]))}", url.query
        )
        return replace(request, headers=headers), replace(url, query=query)
