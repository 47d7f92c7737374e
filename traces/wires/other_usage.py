"""Token counts of billed requests that no wire reads, such as embeddings."""

from reheard.common.jsonutil import Object, as_count, as_object
from reheard.traces.schema.call import Usage
from reheard.traces.wires.events import read_events
from reheard.traces.wires.openai_usage import read_usage


def usage_without_wire(response: bytes) -> Usage | None:
    """Returns the last counts in a response, or None if it has none in a known form."""
    found = None
    for _, event in read_events(response):
        holder = as_object(event.get("interaction")) or event
        counts = as_object(holder.get("usage") or holder.get("usageMetadata"))
        found = _read(counts) or found
    return found


def _read(counts: Object) -> Usage | None:
    if "prompt_tokens" in counts:  # OpenAI's embeddings and legacy completions
        return read_usage(counts, None)
    if "promptTokenCount" in counts:  # Gemini's embeddings
        return Usage(input=as_count(counts["promptTokenCount"]))
    if "total_input_tokens" in counts:  # Gemini's Interactions
        cached = as_count(counts.get("total_cached_tokens"))
        thoughts = as_count(counts.get("total_thought_tokens"))
        fresh = max(as_count(counts["total_input_tokens"]) - cached, 0)
        return Usage(
            input=fresh + as_count(counts.get("total_tool_use_tokens")),
            cache_read=cached,
            output=as_count(counts.get("total_output_tokens")) + thoughts,
            reasoning=thoughts,
            unmetered=("grounding",) if counts.get("grounding_tool_count") else (),
        )
    return None
