"""The Agent Trajectory Interchange Format, which Harbor writes."""

from collections.abc import Iterator

from msgspec import structs

from reheard.common.jsonutil import (
    Object,
    as_count,
    as_json_text,
    as_number,
    as_object,
    as_objects,
    as_text,
)
from reheard.traces.importers.base import Dialogue, Log, moment
from reheard.traces.importers.files import LogFile, read_file
from reheard.traces.importers.litellm import provider_and_model
from reheard.traces.ingest.capture import Entry
from reheard.traces.schema.call import Pass, Reply, ToolCall, Usage
from reheard.traces.schema.grade import Result
from reheard.traces.schema.messages import Message, Part, role_named
from reheard.traces.wires import chat

_CACHE_WRITES = ("cache_creation_input_tokens", "cache_write_tokens", "cache_write_input_tokens")
_MOST_CALLS_IN_A_STEP = 10_000


def read(file: LogFile) -> list[Log]:
    document = as_object(file.document)
    if not as_text(document.get("schema_version")).startswith("ATIF"):
        return []
    agent = as_object(document.get("agent"))
    model = provider_and_model(as_text(agent.get("model_name")))[1]
    task, result = _trial(file)
    tool = as_text(agent.get("name")) or None
    entries = _with_subagents(document)
    return [Log(tool=tool, entries=entries, model=model, task=task, result=result)]


def _trial(file: LogFile) -> tuple[str | None, Result | None]:
    """Returns the task and grade of the Harbor trial whose `agent` folder holds the file."""
    folder = file.path.absolute().parent
    if folder.name != "agent" or not (path := folder.with_name("result.json")).is_file():
        return None, None
    trial = as_object(read_file(path).document)
    rewards = as_object(as_object(trial.get("verifier_result")).get("rewards"))
    task = as_text(trial.get("task_name")) or None
    if (reward := as_number(rewards.get("reward"))) is None:
        return task, None
    return task, "pass" if reward >= 1 else "fail"


def _with_subagents(trajectory: Object) -> Iterator[Entry]:
    agent = as_object(trajectory.get("agent"))
    dialogue = Dialogue(
        *provider_and_model(as_text(agent.get("model_name"))),
        tools=tuple(map(chat.read_tool, as_objects(agent.get("tool_definitions")))),
    )
    yield from _entries(as_objects(trajectory.get("steps")), dialogue, as_text(agent.get("name")))
    for subagent in as_objects(trajectory.get("subagent_trajectories")):
        yield from _with_subagents(subagent)


def _entries(steps: list[Object], dialogue: Dialogue, tool: str) -> Iterator[Entry]:
    for step in steps:
        text = _text(step.get("message"))
        calls = tuple(map(_tool_call, as_objects(step.get("tool_calls"))))
        reply = Reply(text=text, reasoning=as_text(step.get("reasoning_content")), tool_calls=calls)
        source = as_text(step.get("source")).lower()
        if source not in ("agent", "assistant"):
            dialogue.history.append(Message.of(role_named(source), text))
        elif step.get("is_copied_context") or step.get("llm_call_count") == 0:  # no call of its own
            dialogue.history.append(reply.as_message())
        else:
            provider, model = provider_and_model(as_text(step.get("model_name")))
            usage = _usage(as_object(step.get("metrics")), tool)
            yield dialogue.answer(
                reply,
                provider=provider,
                model=model,
                started=moment(step.get("timestamp")),
                usage=usage and _shared(usage, as_count(step.get("llm_call_count"))),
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


def _usage(metrics: Object, tool: str) -> Usage | None:
    """Reads the token counts. `cost_usd` is ignored: it is the agent's own estimate."""
    if metrics.get("prompt_tokens") is None:
        return None
    read = as_count(metrics.get("cached_tokens"))
    extra = as_object(metrics.get("extra"))
    written = as_count(next(filter(None, map(extra.get, _CACHE_WRITES)), 0))
    for_an_hour = as_object(extra.get("cache_creation")).get("ephemeral_1h_input_tokens")
    fresh = as_count(metrics["prompt_tokens"]) - read
    writes_are_apart = tool == "opencode" and "cache_write_tokens" in extra
    return Usage(
        input=max(fresh if writes_are_apart else fresh - written, 0),
        cache_read=read,
        cache_write=written,
        cache_write_1h=min(as_count(for_an_hour), written),
        output=as_count(metrics.get("completion_tokens")),
        service_tier=as_text(extra.get("service_tier")) or None,
        speed=as_text(extra.get("speed")) or None,
    )


def _shared(usage: Usage, calls: int) -> Usage:
    """Splits the summed counts of several calls evenly, or they would look like one long prompt."""
    if not 1 < calls <= _MOST_CALLS_IN_A_STEP:
        return usage
    names = "input", "cache_read", "cache_write", "cache_write_1h", "output"
    shares = ({name: (getattr(usage, name) + n) // calls for name in names} for n in range(calls))
    return structs.replace(usage, passes=tuple(Pass(**share) for share in shares))
