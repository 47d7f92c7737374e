"""Any tool on any model: pins, the real key, extra fields, and translation between wires."""

import hashlib
import hmac
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import parse_qsl, urlencode

from reheard.common.errors import InputError
from reheard.common.jsonutil import Object, as_object, dumps
from reheard.proxy.bridge.adapt import Adaptation, estimated_count
from reheard.proxy.bridge.keys import KEY_HEADERS
from reheard.proxy.bridge.serial import Ticket
from reheard.proxy.bridge.stream import Translation
from reheard.proxy.http import Request
from reheard.proxy.routing.router import at_upstream
from reheard.proxy.routing.url import Url
from reheard.traces.store.find import private_folder
from reheard.traces.translate import UPSTREAM_WIRES, overrides
from reheard.traces.translate.base import UntranslatableError
from reheard.traces.translate.quirks import Quirks
from reheard.traces.wires import WIRES, Wire, wire_for
from reheard.traces.wires.base import set_field
from reheard.traces.wires.recognize import counts_tokens

_KEY_COMMAND_SECONDS = 120


@dataclass(frozen=True, kw_only=True)
class BridgeSettings:
    wire: str | None = None
    model: str | None = None
    effort: str | None = None
    key_env: str | None = None
    key_command: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    fields: Mapping[str, object] = field(default_factory=dict)
    serial: bool = False
    flat_rate: bool = False
    token_env: str | None = None


@dataclass(frozen=True, slots=True)
class UpstreamRequest:
    """A request as the upstream is to get it."""

    request: Request
    url: Url
    is_rewritten: bool = False
    translation: Translation | None = None


class Bridge:
    def __init__(
        self, settings: BridgeSettings, upstream: Url | None, environment: Mapping[str, str]
    ) -> None:
        self.settings, self._upstream = settings, upstream
        needs_upstream = (
            settings.wire or settings.key_env or settings.key_command or settings.headers
        )
        if upstream is None and (needs_upstream or settings.token_env):
            raise InputError(
                "a wire, key, header or token needs --upstream, to say where it is for"
            )
        self.key = _variable(environment, settings.key_env, "--key-env")
        self.token = _variable(environment, settings.token_env, "--token-env")
        self.renew_key()
        name = hashlib.sha256(str(upstream and upstream.origin).encode()).hexdigest()[:16]
        self._queue = private_folder(f"queues/{name}") if settings.serial else None
        self._quirks: dict[str | None, Quirks] = {}

    @property
    def rewrites(self) -> bool:
        settings = self.settings
        return bool(settings.wire or settings.model or settings.effort or settings.fields)

    @property
    def holds_a_secret(self) -> bool:
        return bool(self.key or self.settings.headers)

    def is_upstream(self, url: Url) -> bool:
        return self._upstream is not None and url.origin == self._upstream.origin

    def renew_key(self) -> None:
        """Gets the key from `--key-command`, if that was given. Raises InputError."""
        if command := self.settings.key_command:
            try:
                done = subprocess.run(
                    command,
                    shell=True,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    check=True,
                    timeout=_KEY_COMMAND_SECONDS,
                )
            except subprocess.SubprocessError as error:
                raise InputError("--key-command failed; run it yourself to see why") from error
            if len(words := done.stdout.decode(errors="replace").split()) != 1:
                raise InputError("--key-command must print the key and nothing else")
            self.key = words[0]

    def ticket(self) -> Ticket | None:
        return Ticket(self._queue) if self._queue else None

    def admits(self, request: Request, url: Url) -> bool:
        """Whether the tool holds the token, as its key, where one is asked for."""
        return not self.token or hmac.compare_digest(
            _key_of(request, url).encode(), self.token.encode()
        )

    def adaptation_for(self, wire: Wire | None) -> Adaptation | None:
        """Returns None unless `--wire` applies to a call on this wire."""
        if wire is None or self.settings.wire is None:
            return None
        return Adaptation(wire, WIRES[self.settings.wire], self.settings.model, self._quirks)

    def answers_itself(self, url: Url) -> bool:
        return self.settings.wire is not None and counts_tokens(url.path)

    def own_answer(self, request: Request, url: Url) -> Object:
        """Returns the count of tokens that a request asks for."""
        wire = wire_for(url.path.rpartition("/")[0])
        wire = wire or WIRES["gemini" if url.path.endswith(":countTokens") else "anthropic"]
        return estimated_count(wire, as_object(request.content()[1]))

    def prepare(
        self, request: Request, url: Url, wire: Wire | None, adaptation: Adaptation | None
    ) -> UpstreamRequest:
        """Returns the request with the pins, the translation and the key that the settings ask for.

        Raises UntranslatableError.
        """
        outgoing = UpstreamRequest(request, url)
        if wire and self.rewrites:
            outgoing = self._rewritten(request, url, wire, adaptation)
        return self._with_credentials(outgoing, wire) if self.is_upstream(url) else outgoing

    def _with_credentials(self, outgoing: UpstreamRequest, wire: Wire | None) -> UpstreamRequest:
        request, url = outgoing.request, outgoing.url
        added = dict(self.settings.headers)
        is_other_wire = outgoing.translation and wire and wire.name != self.settings.wire
        key = self.key or (_key_of(request, url) if is_other_wire else "")
        dropped = {name.lower() for name in added}
        if key or self.token:
            used = next((name for name in KEY_HEADERS if request.header(name)), None)
            name = used or (wire.key_header if wire else "authorization")
            if is_other_wire:
                name = WIRES[str(self.settings.wire)].key_header
            if name == "authorization":
                key = key and f"Bearer {key}"
            if key and name not in dropped:
                added = {name: key} | added
            dropped.update(KEY_HEADERS)
            query = [pair for pair in parse_qsl(url.query) if pair[0] != "key"]
            url = replace(url, query=urlencode(query))
        headers = [header for header in request.headers if header[0].lower() not in dropped]
        request = replace(request, headers=[*headers, *added.items()])
        return replace(outgoing, request=request, url=url)

    def _rewritten(
        self, request: Request, url: Url, wire: Wire, adaptation: Adaptation | None
    ) -> UpstreamRequest:
        settings, translation = self.settings, None
        _, body = request.content()
        if not isinstance(body, dict):
            raise UntranslatableError("a body that is not a JSON object")
        headers = [header for header in request.headers if header[0].lower() != "content-encoding"]
        upstream_wire = WIRES[settings.wire] if settings.wire else wire
        if adaptation and adaptation.translates:
            body, translation = adaptation.translate(body, url, settings.effort)
        if upstream_wire is not wire:
            assert self._upstream and upstream_wire.usual_path
            headers = [
                header for header in headers if header[0].lower() in (*KEY_HEADERS, "user-agent")
            ]
            headers += [("x-api-key", key) for name, key in parse_qsl(url.query) if name == "key"]
            headers += [("Content-Type", "application/json"), ("Content-Length", "0")]
            headers += UPSTREAM_WIRES[upstream_wire.name].headers.items()
            url = at_upstream(self._upstream, upstream_wire.usual_path, "")
        elif translation:
            url = replace(url, path=url.path.removesuffix("/compact"))
        if settings.model:
            path = overrides.pin_model(upstream_wire, body, url.path, settings.model)
            url = replace(url, path=path)
        if settings.effort and not translation:
            overrides.pin_effort(upstream_wire, body, settings.effort)
        for name, value in settings.fields.items():
            set_field(body, name, value)
        return UpstreamRequest(
            replace(request, headers=headers, body=[dumps(body).encode()]), url, True, translation
        )


def _key_of(request: Request, url: Url) -> str:
    given = (*map(request.header, KEY_HEADERS), dict(parse_qsl(url.query)).get("key", ""))
    return next(filter(None, given), "").rpartition(" ")[2]


def _variable(environment: Mapping[str, str], name: str | None, option: str) -> str | None:
    if name and not environment.get(name, "").strip():
        raise InputError(f"{option} takes the name of a variable, and that one is not set")
    return name and environment[name].strip()
