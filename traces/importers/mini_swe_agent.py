"""mini-swe-agent's trajectories, of versions 1 and 2."""

from collections.abc import Iterator

from msgspec import structs

from reheard.traces.call import Reply, ToolCall
from reheard.traces.capture import Entry
from reheard.traces.importers.litellm import provider_and_model
from reheard.traces.importers.log import Log, LogFile, entry, moment
from reheard.traces.jsontext import Object, as_object, as_objects, as_text, dumps
from reheard.traces.messages import Message, Prompt, split_system
from reheard.traces.summary import Ended
from reheard.traces.wires import WIRES, chat, responses

_ENDINGS: dict[str, Ended] = {"Submitted": "finished", "LimitsExceeded": "step limit"}


def read(file: LogFile) -> list[Log]:
    document = as_object(file.document)
    info = as_object(document.get("info"))
    named = as_text(document.get("trajectory_format")).startswith("mini-swe-agent")
    if not named and "mini_version" not in info:
        return []
    config = as_object(info.get("config"))
    settings = as_object(config.get("model"))
    options = as_object(settings.get("model_kwargs"))
    provider, model = provider_and_model(
        as_text(settings.get("model_name")),
        as_text(options.get("api_base") or options.get("base_url")),
    )
    if "openrouter" in as_text(config.get("model_type")).lower():
        provider, model = "openrouter", as_text(settings.get("model_name")) or None
    status = as_text(info.get("exit_status"))
    stem = file.name.partition(".traj")[0] if ".traj" in file.name else None
    log = Log(
        tool="mini-swe-agent",
        entries=_entries(as_objects(document.get("messages")), provider, model),
        model=model,
        task=as_text(document.get("instance_id")) or stem,
        workspace=as_text(as_object(config.get("environment")).get("cwd")) or None,
        ended=_ENDINGS.get(status, "crash") if status else None,
    )
    return [log]


def _entries(records: list[Object], provider: str | None, model: str | None) -> Iterator[Entry]:
    history: list[Message] = []
    asked = None
    for record in records:
        extra = as_object(record.get("extra"))
        written = moment(record.get("timestamp") or extra.get("timestamp"))
        if record.get("role") == "assistant" or ("output" in record and "object" in record):
            response = as_object(extra.get("response")) or record
            wire = WIRES["responses" if "output" in response else "chat"]
            reading = wire.read_response(dumps(response).encode())
            reply = reading.reply or _as_reply(chat.read_message(record))
            usage = reading.usage
            if usage and provider != "openrouter":  # any other cost is LiteLLM's own estimate
                usage = structs.replace(usage, cost_usd=None)
            waited = (written - asked).total_seconds() * 1000 if asked and written else -1
            system, messages = split_system(history)
            yield entry(
                Prompt(model=model, system=system, messages=messages),
                provider=provider,
                model=reading.model,
                started=asked or moment(response.get("created")) or written,
                duration_ms=round(waited, 3) if waited >= 0 else None,
                usage=usage,
                reply=reply,
            )
            history.append(reply.as_message())
        elif record.get("role") != "exit":
            read_message = responses.read_item if "type" in record else chat.read_message
            history.append(read_message(record))
        asked = written


def _as_reply(message: Message) -> Reply:
    calls = [part for part in message.parts if part.type == "tool_call"]
    tool_calls = tuple(ToolCall(part.id, part.name or "", part.text) for part in calls)
    return Reply(text=message.text, tool_calls=tool_calls)
