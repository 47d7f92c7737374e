"""Translates a request for an upstream, and again with a remedy each time that it is refused."""

import logging
import re
from dataclasses import replace
from http import HTTPStatus
from urllib.parse import unquote

from msgspec import structs

from reheard.common.jsonutil import Object, as_object, dumps
from reheard.proxy.bridge.stream import Translation
from reheard.proxy.routing.url import Url
from reheard.traces.translate import TOOL_WIRES, UPSTREAM_WIRES, read_request
from reheard.traces.translate.base import Notes, UntranslatableError
from reheard.traces.translate.quirks import Quirks, is_overflow
from reheard.traces.translate.responses import CompactionWriter
from reheard.traces.wires import Wire

log = logging.getLogger(__name__)

_BAD_REQUESTS = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
_ABOUT_THE_REQUEST = re.compile(r"(?i)role|system|template|jinja|image|tool|support")
REFUSALS = (
    *_BAD_REQUESTS,
    HTTPStatus.NOT_FOUND,  # a gateway has no host for images or tools
    HTTPStatus.INTERNAL_SERVER_ERROR,  # a chat template has raised an error
)
_MOST_REMEDIES = 10
_CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_ATTACHMENT = 1500


class Adaptation:
    """One call's way into the upstream's wire."""

    def __init__(
        self, wire: Wire, upstream: Wire, model: str | None, learned: dict[str | None, Quirks]
    ) -> None:
        """`learned` has the quirks of each model, and gets those that this call shows."""
        self._wire, self._upstream, self._model, self._learned = wire, upstream, model, learned
        self.translates = wire is not upstream
        """On the upstream's own wire, a request is translated only once it has been refused."""
        self.notes: Notes = set()
        self._quirks: Quirks | None = None
        self._remedies = 0
        self._sent: Object = {}

    def translate(self, body: Object, url: Url, effort: str | None) -> tuple[Object, Translation]:
        """Returns the upstream's body, and what will translate its response.

        Raises UntranslatableError.
        """
        wire, self.notes = self._wire, set()
        if wire.name not in TOOL_WIRES:
            raise UntranslatableError(f"the {wire.name} wire")
        self._prompt, self._options = read_request(wire, body, unquote(url.path), self.notes)
        if self._options.essential:
            raise UntranslatableError(self._options.essential)
        self._options = replace(self._options, effort=effort or self._options.effort)
        self._model = self._model or self._prompt.model
        if self._quirks is None:
            self._quirks = self._learned.get(self._model) or Quirks.of_model(self._model)
        self._sent = self._written(self._quirks, self.notes)
        make_writer = CompactionWriter if self._options.compacts else TOOL_WIRES[wire.name].writer
        translation = Translation(
            self._upstream,
            make_writer(self._prompt),
            as_array=wire.sse_query is not None and wire.sse_query not in url.query,
            says_words=not self._options.compacts,
        )
        return dict(self._sent), translation

    def has_remedy(self, status: int, refusal: str, body: Object, url: Url) -> bool:
        """Tells whether the tool's request, `body`, is worth sending again in another form."""
        self._remedies += 1
        if not self.translates:
            if status not in _BAD_REQUESTS and not _ABOUT_THE_REQUEST.search(refusal):
                return False  # a passing fault, after which the tool should try again as it did
            _, options = read_request(self._wire, body, unquote(url.path))
            self.translates = not options.essential and not is_overflow(refusal)
            return self.translates
        assert self._quirks is not None
        for quirks in self._quirks.suggested_by(refusal, self._sent):
            if self._remedies <= _MOST_REMEDIES and self._written(quirks, set()) != self._sent:
                self._quirks = quirks
                return True
        return False

    def succeeded(self) -> None:
        """Keeps what was learned for later calls, and tells the user of the changes."""
        if self._quirks:
            self._learned[self._model] = self._quirks
        for note in sorted(self.notes):
            log.warning("for the upstream, %s", note)

    def _written(self, quirks: Quirks, notes: Notes) -> Object:
        prompt = structs.replace(self._prompt, model=self._model)
        return UPSTREAM_WIRES[self._upstream.name].request_for(prompt, self._options, quirks, notes)


def estimated_count(wire: Wire, body: Object) -> Object:
    """Answers a request to count tokens, which the upstream's wire may have no place for."""
    prompt, _ = read_request(wire, as_object(body.get("generateContentRequest")) or body, "")
    parts = [part for message in prompt.messages for part in message.parts]
    texts = [prompt.system, *(part.text for part in parts)]
    texts += (dumps([tool.name, tool.description]) + tool.parameters for tool in prompt.tools)
    tokens = sum(map(len, texts)) // _CHARACTERS_PER_TOKEN + 1
    tokens += _TOKENS_PER_ATTACHMENT * sum(part.type == "image" for part in parts)
    log.warning("counts of tokens that the tool asks for are estimated from the text's length")
    return {"totalTokens" if wire.name == "gemini" else "input_tokens": tokens}
