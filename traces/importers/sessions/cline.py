"""The `*.messages.json` files of Cline's CLI: one for a session, and one for each subagent."""

from collections.abc import Iterable
from pathlib import Path

from reheard.common.jsonutil import Object, as_count, as_object, as_objects, as_text
from reheard.traces.importers.base import as_reply, moment
from reheard.traces.importers.files import LogFile, read_file
from reheard.traces.importers.sessions.base import Member, Session, SessionFormat
from reheard.traces.providers import provider_named
from reheard.traces.schema.call import Usage
from reheard.traces.wires import anthropic


def identify(record: Object, path: Path) -> Member | None:
    id = as_text(record.get("sessionId"))
    if not (id and "agent" in record and isinstance(record.get("messages"), list)):
        return None
    if record["agent"] == "lead":
        return Member("cline", str(path), id)
    return Member("cline", str(path), f"{id}/{path.name}", path.absolute().parent.name)


def read(files: Iterable[LogFile]) -> Session:
    session = Session()
    for file in files:
        about = file.path.with_name(file.name.replace(".messages.json", ".json"))
        if session.started is None and about.is_file():
            facts = as_object(read_file(about).redacted().document)
            session.workspace = as_text(facts.get("cwd")) or None
            session.started = moment(facts.get("started_at"))
        document, conversation = as_object(file.document), session.conversation()
        conversation.system = as_text(document.get("system_prompt"))
        for record in as_objects(document.get("messages")):
            message, model = anthropic.read_message(record), as_object(record.get("modelInfo"))
            if message.role != "assistant":
                conversation.history.append(message)
                continue
            conversation.provider = provider_named(as_text(model.get("provider")))
            conversation.answer(
                as_reply(message),
                [record.get("id"), record.get("ts")],
                model=as_text(model.get("id")) or None,
                started=moment(record.get("ts")),
                usage=_usage(as_object(record.get("metrics"))),
            )
    return session


def _usage(metrics: Object) -> Usage | None:
    """Reads the counts, in which input includes the cache's."""
    if metrics.get("inputTokens") is None:
        return None
    read, written = (as_count(metrics.get(f"cache{way}Tokens")) for way in ("Read", "Write"))
    return Usage(
        input=max(as_count(metrics["inputTokens"]) - read - written, 0),
        cache_read=read,
        cache_write=written,
        output=as_count(metrics.get("outputTokens")),
    )


FORMAT = SessionFormat(
    name="Cline",
    tool="cline",
    identify=identify,
    read=read,
    folders=(".cline/data",),
    variables={"CLINE_DATA_DIR": "", "CLINE_DIR": "data"},
    patterns=("sessions/*/*.messages.json",),
)
