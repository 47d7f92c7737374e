"""Reads a Responses request for translation. Codex sends many items that only OpenAI knows."""

from reheard.common.jsonutil import Object, as_json_text, as_object, as_objects, as_text
from reheard.traces.translate.base import Notes, Options, note_unknown, with_grammar
from reheard.traces.translate.chat import file_url
from reheard.traces.translate.names import by_upstream_name
from reheard.traces.wires import responses

OUR_SUMMARY = "reheard summary:\n"
"""Begins a compaction that we made. It is not encoded, so that redaction can read it."""

_CARRIED = """model input instructions tools stream max_output_tokens temperature top_p reasoning
    tool_choice parallel_tool_calls text previous_response_id conversation"""
_NO_EFFECT_ON_THE_REPLY = """store include user metadata client_metadata prompt_cache_key
    prompt_cache_retention safety_identifier stream_options service_tier truncation"""
_SUMMARISE = (
    "Write a summary of this conversation, from which you can go on once the rest is gone. Keep "
    "the task, what was done and found, the decisions, the names of files, and what is left to do. "
    "Call no tool."
)


def simplify(body: Object, path: str, notes: Notes) -> Options:
    """Rewrites in `body` what the neutral form has no place for, and returns the options."""
    note_unknown(body, f"{_CARRIED} {_NO_EFFECT_ON_THE_REPLY}".split(), notes)
    given = body.get("input")
    items = [_message("user", given)] if isinstance(given, str) else as_objects(given)
    if path.rstrip("/").endswith("/compact"):
        items.append({"type": "compaction_trigger"})
    compacts = bool(items) and items[-1].get("type") == "compaction_trigger"
    effort = as_object(body.get("reasoning")).get("effort")
    for item in items:
        if item.get("type") == "configuration_update":
            effort = as_object(item.get("reasoning")).get("effort") or effort
    strict = _gather_tools(body, items)
    body["input"] = [simple for item in items for simple in _simple(item, notes)]
    _name_calls(body)
    choice, text = as_object(body.get("tool_choice")), as_object(body.get("text"))
    note_unknown(text, ["format"], notes, "text.")
    shape, allowed = as_object(text.get("format")), as_objects(choice.get("tools"))
    return Options(
        max_tokens=body.get("max_output_tokens"),
        temperature=body.get("temperature"),
        top_p=body.get("top_p"),
        effort=effort,
        tool_choice="none" if compacts else as_text(body.get("tool_choice")) or choice.get("mode"),
        forced_tool=choice.get("name"),
        allowed_tools=[as_text(tool.get("name")) for tool in allowed] or None,
        strict_tools=strict,
        parallel_calls=body.get("parallel_tool_calls"),
        json_schema=as_object(shape.get("schema")) if shape.get("type", "text") != "text" else None,
        compacts=compacts,
        essential=next((f for f in ("previous_response_id", "conversation") if body.get(f)), None),
    )


def _gather_tools(body: Object, items: list[Object]) -> list[str]:
    """Moves all tools to the body's own list, and returns the names of the strict ones."""
    tools = as_objects(body.get("tools"))
    for item in items:
        if item.get("type") in ("additional_tools", "tool_search_output"):
            tools += as_objects(item.get("tools"))
    body["tools"] = tools
    every = [inner for tool in tools for inner in as_objects(tool.get("tools")) or [tool]]
    for tool in every:
        with_grammar(tool)
    return [as_text(tool.get("name")) for tool in every if tool.get("strict")]


def _name_calls(body: Object) -> None:
    """Gives earlier calls the names that the model knows, which a namespace may be part of."""
    tools = responses.read_request({"tools": body["tools"]}, "").tools
    names = {(tool.namespace, tool.name): name for name, tool in by_upstream_name(tools).items()}
    for item in body["input"]:
        if namespace := as_text(item.get("namespace")):
            item["name"] = names.get((namespace, as_text(item.get("name"))), item.get("name"))


def _simple(item: Object, notes: Notes) -> list[Object]:
    """Returns an item as messages, calls, results and reasoning."""
    call_id = item.get("call_id")
    match item.get("type"):
        case "additional_tools" | "configuration_update":
            return []
        case "compaction_trigger":
            notes.add("a compaction was made by asking the model for a summary")
            return [_message("user", _SUMMARISE)]
        case "compaction" | "compaction_summary" | "context_compaction":
            return [_message("user", _summary(as_text(item.get("encrypted_content")), notes))]
        case "agent_message":
            texts = (
                p.get("text") or p.get("encrypted_content") for p in as_objects(item.get("content"))
            )
            return [_message("user", "\n".join(map(as_text, texts)))]
        case "tool_search_call":
            call = {"name": "tool_search", "arguments": as_json_text(item.get("arguments"))}
            return [{"type": "function_call", "call_id": call_id} | call]
        case "tool_search_output":
            names = ", ".join(as_text(tool.get("name")) for tool in as_objects(item.get("tools")))
            found = f"Found, and now among your tools: {names or 'nothing'}"
            return [{"type": "function_call_output", "call_id": call_id, "output": found}]
    for part in (*as_objects(item.get("content")), *as_objects(item.get("output"))):
        if part.get("type") == "input_file":
            part.update(type="input_image", image_url=file_url(part))
        elif part.get("type") == "encrypted_content":  # only OpenAI's own models encrypt it
            part.update(type="input_text", text=part.get("encrypted_content"))
    return [item]


def _summary(content: str, notes: Notes) -> str:
    if content.startswith(OUR_SUMMARY):
        return f"A summary of the conversation so far:\n{content.removeprefix(OUR_SUMMARY)}"
    notes.add("a compaction that another provider encrypted was replaced by a note")
    return "[The earlier part of this conversation cannot be shown.]"


def _message(role: str, text: str) -> Object:
    return {"type": "message", "role": role, "content": text}
