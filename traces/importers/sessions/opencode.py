"""opencode's database, and what `opencode export` prints of one session in it."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from reheard.common.errors import InputError
from reheard.common.jsonutil import (
    Object,
    as_count,
    as_json_text,
    as_object,
    as_objects,
    as_text,
    encode,
    loads_or_none,
)
from reheard.traces.importers.base import as_reply, moment
from reheard.traces.importers.files import LogFile
from reheard.traces.importers.sessions.base import (
    Conversation,
    Member,
    Session,
    SessionFormat,
    counts_of,
    read_member,
)
from reheard.traces.providers import provider_named
from reheard.traces.schema.call import CallError, Usage
from reheard.traces.schema.messages import Message, Part

_SESSIONS = """
    select session.id, parent_id, count(message.id) || ':' || max(message.time_updated)
    from session join message on session_id = session.id group by session.id
"""
_UNREAD_SESSIONS = """
    select count(distinct session_id) from session_message
    where type = 'assistant' and session_id not in (select session_id from message)
"""
_MESSAGES = "select id, data from message where session_id = ? order by time_created, id"
_PARTS = "select message_id, data from part where session_id = ? order by id"


@contextmanager
def _database(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            yield database
    except sqlite3.Error as error:
        raise InputError(f"cannot read {path} as opencode's database: {error}") from error


def members_of_database(path: Path) -> list[Member]:
    with _database(path) as database:
        tables = {name for (name,) in database.execute("select name from sqlite_master")}
        if "session_message" in tables and database.execute(_UNREAD_SESSIONS).fetchone()[0]:
            raise InputError(
                f"{path} holds sessions in a form that reheard does not read, so it was left "
                "out; upgrade reheard, or import what `opencode export` prints"
            )
        return [Member("opencode", str(path), *row) for row in database.execute(_SESSIONS)]


def identify(record: Object, path: Path) -> Member | None:
    info = as_object(record.get("info"))
    if "projectID" not in info or "messages" not in record or not as_text(info.get("id")):
        return None
    return Member("opencode", str(path), info["id"], as_text(info.get("parentID")) or None)


def load(member: Member) -> LogFile:
    """Reads a session, in the form of an export."""
    if (path := Path(member.path)).suffix != ".db":
        return read_member(member)
    with _database(path) as database:
        about = "select directory, time_created from session where id = ?"
        directory, created = database.execute(about, [member.id]).fetchone() or (None, None)
        parts = defaultdict(list)
        for message, data in database.execute(_PARTS, [member.id]):
            parts[message].append(loads_or_none(data))
        rows = database.execute(_MESSAGES, [member.id])
        messages = [{"info": loads_or_none(data), "parts": parts[id]} for id, data in rows]
    info = {"directory": directory, "time": {"created": created}}
    return LogFile(path, encode({"info": info, "messages": messages}))


def read(files: Iterable[LogFile]) -> Session:
    session = Session()
    for file in files:
        export, conversation = as_object(file.document), session.conversation()
        info = as_object(export.get("info"))
        session.workspace = session.workspace or as_text(info.get("directory")) or None
        session.started = session.started or moment(as_object(info.get("time")).get("created"))
        for message in as_objects(export.get("messages")):
            about, parts = as_object(message.get("info")), as_objects(message.get("parts"))
            if about.get("role") == "assistant":
                for step in _steps(parts):
                    _answer(conversation, about, step)
            elif said := tuple(_parts(parts)):
                conversation.history.append(Message("user", said))
    return session


def _steps(parts: list[Object]) -> list[list[Object]]:
    """Splits a message into its calls. Early versions put all of a turn's calls in one."""
    steps: list[list[Object]] = [[]]
    for part in parts:
        if part.get("type") == "step-start" and any(map(_ends_step, steps[-1])):
            steps.append([])
        steps[-1].append(part)
    return steps


def _ends_step(part: Object) -> bool:
    return part.get("type") == "step-finish"


def _answer(conversation: Conversation, info: Object, parts: list[Object]) -> None:
    conversation.provider = provider_named(as_text(info.get("providerID")))
    ending = next(filter(_ends_step, parts), None)
    usage = _usage(as_object((ending or info).get("tokens")), conversation.provider)
    reply = as_reply(Message("assistant", tuple(_parts(parts))))
    error = None
    if failure := as_object(info.get("error")):
        words = as_text(as_object(failure.get("data")).get("message") or failure.get("name"))
        is_refused = failure.get("name") != "MessageAbortedError" and not usage
        error = CallError("http" if is_refused else "cancelled", words)
    times = as_object(info.get("time"))
    started, ended = moment(times.get("created")), moment(times.get("completed"))
    # With neither, it is under way, or holds a command or a subagent that the user started.
    if usage or ending or error:
        conversation.answer(
            reply,
            [times.get("created"), info.get("modelID"), counts_of(usage), reply.text[:200]],
            model=as_text(info.get("modelID")) or None,
            started=started,
            duration_ms=(ended - started).total_seconds() * 1000 if started and ended else None,
            usage=usage,
            error=error,
        )
    elif reply.text or reply.tool_calls:
        conversation.history.append(reply.as_message())
    if results := tuple(_results(parts)):
        conversation.history.append(Message("tool", results))
    if info.get("summary") is True:
        conversation.compact([reply.as_message()])


def _usage(tokens: Object, provider: str | None) -> Usage | None:
    """Reads the counts. Whether `output` includes reasoning depends on the version."""
    cache = as_object(tokens.get("cache"))
    fresh, output, reasoning = (as_count(tokens.get(n)) for n in ("input", "output", "reasoning"))
    read, written = as_count(cache.get("read")), as_count(cache.get("write"))
    if total := as_count(tokens.get("total")):
        is_apart = total == fresh + read + written + output + reasoning
    else:
        is_apart = provider == "google"
    if is_apart or reasoning > output:
        output += reasoning
    usage = Usage(
        input=fresh, cache_read=read, cache_write=written, output=output, reasoning=reasoning
    )
    return usage if usage.prompt or usage.output else None


def _parts(parts: list[Object]) -> Iterator[Part]:
    for part in parts:
        match part.get("type"):
            case "text":
                yield Part("text", as_text(part.get("text")))
            case "reasoning":
                yield Part("reasoning", as_text(part.get("text")))
            case "tool":
                arguments = as_json_text(as_object(part.get("state")).get("input"))
                id, name = as_text(part.get("callID")) or None, as_text(part.get("tool"))
                yield Part("tool_call", arguments, id, name)


def _results(parts: list[Object]) -> Iterator[Part]:
    for part in parts:
        if part.get("type") == "tool":
            state = as_object(part.get("state"))
            output = as_text(state.get("output") or state.get("error"))
            yield Part("tool_result", output, as_text(part.get("callID")) or None)


FORMAT = SessionFormat(
    name="opencode",
    tool="opencode",
    identify=identify,
    read=read,
    load=load,
    folders=(".local/share/opencode",),
    variables={"XDG_DATA_HOME": "opencode"},
    patterns=("opencode*.db",),
)
