"""What an upstream refuses. A few things are known by the model's name, and the rest is learned
from the words of a refusal, which costs no tokens."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum
from typing import Self

from reheard.common.jsonutil import Object, as_count, as_object, dumps
from reheard.traces.translate.base import Notes


class Quirk(Enum):
    """Each value says what is done about it."""

    COMPLETION_TOKENS = "max_tokens was sent as max_completion_tokens"
    NEEDS_REASONING = "turns without reasoning were given an empty one"
    NO_REASONING = "earlier reasoning was left out"
    PLAIN_EFFORTS = "the effort was lowered to high"
    THINKING_BUDGET = "the effort was sent as a budget of tokens"
    NO_IMAGES = "images were left out"
    NO_PDFS = "PDFs were sent as text"
    NO_STRICT_TOOLS = "strict was left out of the tools"
    NO_JSON_SCHEMA = "the reply's JSON schema was given in the system prompt"
    SHORT_IDS = "calls were given ids of nine characters"
    ALTERNATING_ROLES = "a short turn of the model's was put between a tool's result and the user"
    NO_SYSTEM_ROLE = "the system prompt was put in the first user turn"
    NO_TOOLS = "tools, calls and results were written as text; with --repair its calls still run"
    NO_SIGNATURES = "signatures of earlier reasoning were left out"


_BY_MODEL = (
    (r"^(?:openai/)?(?:gpt-[5-9]|o[1-9]\b)", [Quirk.COMPLETION_TOKENS]),
    (r"deepseek-(?:v[4-9]|reasoner)|kimi", [Quirk.NEEDS_REASONING]),
    (r"(?:mi[sx]|dev[s]|codes|magis|minis)tral", [Quirk.SHORT_IDS, Quirk.ALTERNATING_ROLES]),
)
# The first row that fits, and whose remedy has not been tried, applies.
_BY_REFUSAL = (
    (r"max_completion_tokens", '"max_tokens":', Quirk.COMPLETION_TOKENS),
    (r"reasoning_content.{0,60}(?:missing|passed back|required)", "", Quirk.NEEDS_REASONING),
    (r"(?:missing|must \w+|requires?)\W.{0,20}reasoning_content", "", Quirk.NEEDS_REASONING),
    (r"reasoning_content|thinking chunks", '"reasoning_content":', Quirk.NO_REASONING),
    (r"signature|encrypted|reasoning_details|extra_content", "", Quirk.NO_SIGNATURES),
    (r"effort|xhigh", r'effort":"(?:xhigh|max)"', Quirk.PLAIN_EFFORTS),
    (r"adaptive|effort", '"type":"adaptive"', Quirk.THINKING_BUDGET),
    (r"pdf|document|file|content", '"type":"(?:document|input_file)"', Quirk.NO_PDFS),
    (
        r"image|multi-?modal|vision|content.{0,40}(?:type|string)|chunks|concatenate",
        '"type":"(?:image|image_url|input_image)"',
        Quirk.NO_IMAGES,
    ),
    (r"\bstrict\b", '"strict":true', Quirk.NO_STRICT_TOOLS),
    (r"format|json_schema", '"type":"json_(?:schema|object)"', Quirk.NO_JSON_SCHEMA),
    (r"(?:call|tool).{0,6}\bids?\b|call_id", "", Quirk.SHORT_IDS),
    (
        r"system role|(?:system|developer) \w+ (?:is |are )?not (?:supp|enab)",
        "",
        Quirk.NO_SYSTEM_ROLE,
    ),
    (r"alternat|after role|role.{0,20}after", '"role":"tool"', Quirk.ALTERNATING_ROLES),
    (
        r"alternat|roles? (?:are|is) supported|(?:unknown|unexpected)(?: message)? role"
        r"|not support (?:tool|function)|support tool use|auto-tool-choice|tools.{0,30}--jinja"
        r"|(?:tools?|function calling)\W{0,2} (?:is |are )?not (?:supported|enabled)",
        '"tools":|"role":"tool"',
        Quirk.NO_TOOLS,
    ),
)
_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_LEAST_CAP = 512  # a smaller number in a refusal is something else, such as its status
_OPTIONAL_FIELDS = """temperature top_p seed stop stop_sequences frequency_penalty presence_penalty
    parallel_tool_calls stream_options tool_choice reasoning_effort reasoning thinking output_config
    include store"""
_ALSO_CALLED = {"reasoning_effort": "reasoning.effort|thinking", "output_config": "effort"}
_OVERFLOW = re.compile(
    r"(?i)context[ _](?:length|window|size|limit)|prompt is too long|maximum context"
)


def is_overflow(refusal: str) -> bool:
    """Tells whether an upstream says that the conversation is too long for its model."""
    return _OVERFLOW.search(refusal) is not None


def _numbers_in(text: str) -> list[int]:
    without_commas = re.sub(r"(?<=\d),(?=\d{3})", "", text)
    return list(map(int, re.findall(r"\b\d{3,7}\b", without_commas)))


@dataclass(frozen=True, slots=True)
class Quirks:
    """All that is known so far of what one upstream model refuses."""

    known: frozenset[Quirk] = frozenset()
    refused_fields: frozenset[str] = frozenset()
    most_tokens: int | None = None
    """The largest cap that it takes. 0: it is best left to choose its own."""

    @classmethod
    def of_model(cls, model: str | None) -> Self:
        """Returns the quirks that a model's name alone tells of."""
        name = (model or "").lower()
        return cls(
            frozenset(q for pattern, row in _BY_MODEL if re.search(pattern, name) for q in row)
        )

    def __contains__(self, quirk: Quirk) -> bool:
        return quirk in self.known

    def applies(self, quirk: Quirk, notes: Notes) -> bool:
        """Tells whether the upstream has the quirk, and if so notes the remedy."""
        if quirk in self.known:
            notes.add(quirk.value)
        return quirk in self.known

    def suggested_by(self, refusal: str, sent: Object) -> Iterator[Self]:
        """Yields these quirks with one more, for each that may explain why `sent` was refused."""
        cap = next((as_count(sent[name]) for name in _CAPS if name in sent), 0)
        names_the_cap = re.search(r"(?i)max[\w ]{0,12}tokens|in the (?:completion|output)", refusal)
        if is_overflow(refusal):
            if cap and (names_the_cap or str(cap) in refusal):
                yield replace(self, most_tokens=0)
            return
        limit = max((number for number in _numbers_in(refusal) if number < cap), default=0)
        if names_the_cap and limit >= _LEAST_CAP:
            yield replace(self, most_tokens=limit)
        text = dumps(sent)
        for says, holds, quirk in _BY_REFUSAL:
            if quirk not in self and re.search(says, refusal, re.I) and re.search(holds, text):
                yield replace(self, known=self.known | {quirk})
        for name in _OPTIONAL_FIELDS.split():
            if name in sent and re.search(
                rf"(?i)\b(?:{name}|{_ALSO_CALLED.get(name, name)})\b", refusal
            ):
                yield replace(self, refused_fields=self.refused_fields | {name})
        if names_the_cap and cap:
            yield replace(self, most_tokens=0)

    def apply_to_fields(self, body: Object, notes: Notes) -> None:
        """Takes the refused fields out of a body."""
        for name in self.refused_fields & body.keys():
            del body[name]
            notes.add(f"the field {name} was left out")
        for tool in body.get("tools") or ():
            spec = as_object(tool.get("function")) or tool
            if spec.get("strict") and self.applies(Quirk.NO_STRICT_TOOLS, notes):
                del spec["strict"]
