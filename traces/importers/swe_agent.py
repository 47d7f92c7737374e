"""SWE-agent's `.traj` files. They hold token counts only for the whole run, so calls have none."""

from collections.abc import Iterator

from reheard.common.jsonutil import Object, as_number, as_object, as_objects, as_text, loads_or_none
from reheard.traces.importers.base import Dialogue, Log, as_reply
from reheard.traces.importers.files import LogFile
from reheard.traces.importers.litellm import provider_and_model
from reheard.traces.ingest.capture import Entry
from reheard.traces.schema.call import Reply, ToolCall
from reheard.traces.schema.messages import Message
from reheard.traces.schema.summary import Ended, LoggedEnvironment
from reheard.traces.wires import chat


def read(file: LogFile) -> list[Log]:
    document = as_object(file.document)
    if not (isinstance(document.get("trajectory"), list) and "history" in document):
        return []
    config = document.get("replay_config")
    config = as_object(loads_or_none(config) if isinstance(config, str) else config)
    settings = as_object(as_object(config.get("agent")).get("model"))
    provider, model = provider_and_model(
        as_text(settings.get("name")), as_text(settings.get("api_base"))
    )
    log = Log(
        tool="swe-agent",
        entries=_entries(document, Dialogue(provider, model)),
        model=model,
        task=file.name.partition(".")[0],
        ended=_ending(as_text(as_object(document.get("info")).get("exit_status"))),
        environment=_environment(as_object(as_object(config.get("agent")).get("tools"))),
        submission=as_text(as_object(document.get("info")).get("submission")) or None,
    )
    return [log]


def _environment(tools: Object) -> LoggedEnvironment:
    variables = {name: str(value) for name, value in as_object(tools.get("env_variables")).items()}
    return LoggedEnvironment(
        variables=variables,
        action_seconds=as_number(tools.get("execution_timeout")) or None,
        shell="bash",
        state="kept",
        submits_diff=True,
    )


def _ending(status: str) -> Ended | None:
    if "exit_cost" in status or "exit_context" in status:
        return "step limit"
    if "exit_" in status or "early_exit" in status:
        return "timeout" if "time" in status else "crash"
    return "finished" if status else None


def is_exit_notice(reply: Reply | None) -> bool:
    """Whether a step is SWE-agent's own word on why it stopped, which no model wrote."""
    return reply is not None and reply.text.startswith("Exit due to ") and not reply.tool_calls


def _entries(document: Object, dialogue: Dialogue) -> Iterator[Entry]:
    """Yields a call for each step.

    The steps hold every reply. The history holds what the model was shown, but may lack some.
    """
    history = as_objects(document.get("history"))[::-1]
    replies = (
        it for it in reversed(history) if it.get("role") == "assistant" and not it.get("is_demo")
    )
    uses_calls = bool(next(replies, {}).get("tool_calls"))
    steps = as_objects(document["trajectory"])
    for step in steps:
        while history and (history[-1].get("role") != "assistant" or history[-1].get("is_demo")):
            dialogue.history.append(chat.read_message(history.pop()))
        text = as_text(step.get("response"))
        if step is steps[-1] and is_exit_notice(Reply(text=text)):
            return
        logged = as_reply(chat.read_message(history[-1])) if history else None
        if logged and logged.text.strip() == text.strip():
            history.pop()
            yield dialogue.answer(logged)
        else:
            # With function calling, the history lacks the last step, whose text holds no action.
            is_call = as_text(step.get("action")).strip() == "submit" and uses_calls
            calls = (ToolCall(None, "submit", "{}"),) if is_call else ()
            yield dialogue.answer(Reply(text=text, tool_calls=calls))
            dialogue.history.append(Message.of("user", as_text(step.get("observation"))))
