"""The wires in which an upstream can be asked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from reheard.common.jsonutil import Object
from reheard.traces.schema.messages import Prompt
from reheard.traces.translate.base import Notes, Options
from reheard.traces.translate.conversation import fit
from reheard.traces.translate.quirks import Quirks
from reheard.traces.translate.signatures import Signed
from reheard.traces.translate.upstream import anthropic, chat, responses


@dataclass(frozen=True, slots=True)
class UpstreamWire:
    """A wire in which an upstream can be asked."""

    write_request: Callable[[Prompt, Options, Quirks, Notes], Object]
    signed_in: Callable[[Sequence[Object]], list[Signed]]
    """Finds in a response's events the blocks that must come back with the next request."""
    takes_pdfs: bool = True
    headers: Mapping[str, str] = field(default_factory=dict)

    def request_for(self, prompt: Prompt, options: Options, quirks: Quirks, notes: Notes) -> Object:
        """Writes a body that an upstream with these quirks takes, and notes what that changed."""
        prompt, options = fit(prompt, options, quirks, notes, takes_pdfs=self.takes_pdfs)
        body = self.write_request(prompt, options, quirks, notes)
        quirks.apply_to_fields(body, notes)
        return body


UPSTREAM_WIRES = {
    "chat": UpstreamWire(chat.write_request, chat.signed_in, takes_pdfs=False),
    "responses": UpstreamWire(responses.write_request, responses.signed_in),
    "anthropic": UpstreamWire(
        anthropic.write_request, anthropic.signed_in, headers={"anthropic-version": "2023-06-01"}
    ),
}
