"""mini-swe-agent's trajectories, of versions 1 and 2."""

import re
from collections.abc import Iterator
from itertools import islice

from msgspec import structs

from reheard.common.jsonutil import Object, as_number, as_object, as_objects, as_text, dumps
from reheard.traces.importers.base import Dialogue, Log, as_reply, moment
from reheard.traces.importers.files import LogFile
from reheard.traces.importers.litellm import provider_and_model
from reheard.traces.ingest.capture import Entry
from reheard.traces.redaction.redactor import MARKER
from reheard.traces.schema.summary import Ended, LoggedEnvironment
from reheard.traces.wires import WIRES, chat, responses

_ENDINGS: dict[str, Ended] = {
    "Submitted": "finished",
    "LimitsExceeded": "step limit",
    "TimeExceeded": "timeout",
}
_SUBMITS_DIFF = re.compile(r"_FINAL_OUTPUT *&&[^\\]*(?:\bdiff\b|patch)")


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
    # After an error, the field holds its message.
    submission = as_text(info.get("submission")) if status == "Submitted" else ""
    stem = file.name.partition(".traj")[0] if ".traj" in file.name else None
    log = Log(
        tool="mini-swe-agent",
        entries=_entries(as_objects(document.get("messages")), Dialogue(provider, model), status),
        model=model,
        task=as_text(document.get("instance_id")) or stem,
        workspace=as_text(as_object(config.get("environment")).get("cwd")) or None,
        ended=_ENDINGS.get(status, "crash") if status else None,
        environment=_environment(config, as_objects(document.get("messages")), submission),
        submission=submission or None,
    )
    return [log]


def _environment(config: Object, messages: list[Object], submission: str) -> LoggedEnvironment:
    """Reads how actions ran: each in a new process, in bash unless the environment is local."""
    settings = as_object(config.get("environment"))
    variables = {name: str(value) for name, value in as_object(settings.get("env")).items()}
    forwarded = settings.get("forward_env")
    variables |= dict.fromkeys(map(str, forwarded if isinstance(forwarded, list) else ()), MARKER)
    is_local = as_text(config.get("environment_type")).endswith("LocalEnvironment")
    said = "\n".join(dumps(message) for message in (*messages[:2], *messages[-2:]))
    return LoggedEnvironment(
        variables=variables,
        action_seconds=as_number(settings.get("timeout")) or None,
        shell="sh" if is_local else "bash",
        state="fresh",
        submits_diff="diff --git" in submission or _SUBMITS_DIFF.search(said) is not None,
    )


def _entries(records: list[Object], dialogue: Dialogue, status: str) -> Iterator[Entry]:
    asked = None
    for index, record in enumerate(records):
        extra = as_object(record.get("extra"))
        written = moment(record.get("timestamp") or extra.get("timestamp"))
        is_reply = record.get("role") == "assistant" or record.get("object") == "response"
        # Version 2 keeps a reply that it rejected inside the message that reports the error.
        if is_reply or as_object(extra.get("response")):
            response = as_object(extra.get("response")) or record
            wire = WIRES["responses" if "output" in response else "chat"]
            reading = wire.read_response(dumps(response).encode())
            usage = reading.usage
            if usage and dialogue.provider != "openrouter":  # any other is LiteLLM's estimate
                usage = structs.replace(usage, cost_usd=None)
            waited = (written - asked).total_seconds() * 1000 if asked and written else -1
            reply = reading.reply or as_reply(chat.read_message(record))
            if is_reply and isinstance(
                record.get("content"), str
            ):  # the text that the agent itself parsed
                reply = structs.replace(reply, text=record["content"])
            yield dialogue.answer(
                reply,
                model=reading.model,
                started=asked or moment(response.get("created")) or written,
                duration_ms=round(waited, 3) if waited >= 0 else None,
                usage=usage,
                last_answer=_last_answer(records, index) if status != "Submitted" else None,
            )
        if not is_reply and record.get("role") != "exit":
            read_message = responses.read_item if "type" in record else chat.read_message
            dialogue.history.append(read_message(record))
        asked = written


def _last_answer(records: list[Object], index: int) -> str | None:
    """Returns what the agent said to a reply, if no other reply follows."""
    for later in islice(records, index + 1, None):
        if later.get("role") == "assistant" or as_object(later.get("extra")).get("response"):
            return None
    following = records[index + 1] if index + 1 < len(records) else {}
    return as_text(following.get("content")) or None if following.get("role") != "exit" else None
