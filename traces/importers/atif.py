"""The Agent Trajectory Interchange Format, which Harbor writes."""

from collections.abc import Iterator

from reheard.common.jsonutil import Object, as_count, as_json_text, as_object, as_objects, as_text
from reheard.traces.importers.base import Dialogue, Log, LogFile, moment
from reheard.traces.importers.litellm import provider_and_model
from reheard.traces.ingest.capture import Entry
from reheard.traces.schema.call import Reply, ToolCall, Usage
from reheard.traces.schema.messages import Message, Part, role_named
from reheard.traces.wires import chat


def read(file: LogFile) -> list[Log]:
    document = as_object(file.document)
    if not as_text(document.get("schema_version")).startswith("ATIF"):
        return []
    agent = as_object(document.get("agent"))
    model = provider_and_model(as_text(agent.get("model_name")))[1]
    return [
        Log(tool=as_text(agent.get("name")) or None, entries=_with_subagents(document), model=model)
    ]


def _with_subagents(trajectory: Object) -> Iterator[Entry]:
    agent = as_object(trajectory.get("agent"))
    dialogue = Dialogue(
        *provider_and_model(as_text(agent.get("model_name"))),
        tools=tuple(map(chat.read_tool, as_objects(agent.get("tool_definitions")))),
    )
    yield from _entries(as_objects(trajectory.get("steps")), dialogue)
    for subagent in as_objects(trajectory.get("subagent_trajectories")):
        yield from _with_subagents(subagent)


def _entries(steps: list[Object], dialogue: Dialogue) -> Iterator[Entry]:
    for step in steps:
        text = _text(step.get("message"))
        calls = tuple(map(_tool_call, as_objects(step.get("tool_calls"))))
        reply = Reply(text=text, reasoning=as_text(step.get("reasoning_content")), tool_calls=calls)
        if step.get("source") != "agent":
            dialogue.history.append(Message.of(role_named(step.get("source")), text))
        elif step.get("is_copied_context") or step.get("llm_call_count") == 0:  # no call of its own
            dialogue.history.append(reply.as_message())
        else:
            yield dialogue.answer(
                reply,
                model=provider_and_model(as_text(step.get("model_name")))[1],
                started=moment(step.get("timestamp")),
                usage=_usage(as_object(step.get("metrics"))),
            )
        for result in as_objects(as_object(step.get("observation")).get("results")):
            output, id = _text(result.get("content")), as_text(result.get("source_call_id")) or None
            answer = Message("tool", (Part("tool_result", output, id),))
            dialogue.history.append(answer if calls else Message.of("user", output))


def _text(content: object) -> str:
    return chat.read_message({"content": content}).text


def _tool_call(call: Object) -> ToolCall:
    id, name = as_text(call.get("tool_call_id")) or None, as_text(call.get("function_name"))
    return ToolCall(id, name, as_json_text(call.get("arguments")))


def _usage(metrics: Object) -> Usage | None:
    """Reads the token counts. `cost_usd` is ignored: it is the agent's own estimate."""
    if metrics.get("prompt_tokens") is None:
        return None
    read = as_count(metrics.get("cached_tokens"))
    written = as_count(as_object(metrics.get("extra")).get("cache_creation_input_tokens"))
    return Usage(
        input=max(as_count(metrics["prompt_tokens"]) - read - written, 0),
        cache_read=read,
        cache_write=written,
        output=as_count(metrics.get("completion_tokens")),
    )
