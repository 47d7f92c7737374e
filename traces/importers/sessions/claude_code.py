"""Claude Code's session logs, with those of its subagents and its compactions."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from reheard.common.jsonutil import Object, as_count, as_object, as_objects, as_text
from reheard.traces.importers.base import moment
from reheard.traces.importers.files import LogFile
from reheard.traces.importers.sessions.base import Conversation, Member, Session, SessionFormat
from reheard.traces.schema.call import Reply
from reheard.traces.schema.messages import Message
from reheard.traces.wires import anthropic

_SESSION_FILE = re.compile(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}(?=\.jsonl)")
_PROMPT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_TOTALS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")


def identify(record: Object, path: Path) -> Member | None:
    is_turn = record.get("type") in ("user", "assistant")
    has_content = is_turn and "content" in as_object(record.get("message"))
    is_side_call = as_object(record.get("attachment")).get("type") == "model_call"
    if not ((has_content or is_side_call) and (session := as_text(record.get("sessionId")))):
        return None
    if record.get("isSidechain"):
        return Member("claude", str(path), f"{session}/{path.name}", session)
    # A resumed session may begin with lines that name the one it came from.
    named = _SESSION_FILE.match(path.name)
    return Member("claude", str(path), named[0] if named else session)


def read(files: Iterable[LogFile]) -> Session:
    session, logs = Session(), []
    for file in files:
        log = _Log(session)
        for line in file.records():
            log.take(line)
        log.finish()
        logs.append(log)
    if not any(log.keeps_compactions for log in logs):
        for line in (line for log in logs for line in log.compactions):
            started, key = moment(line.get("timestamp")), [line.get("uuid"), line.get("timestamp")]
            session.conversation().answer(Reply(), key, model=None, started=started, usage=None)
    usages = [call.usage for one in session.conversations for call in one.calls if call.usage]
    if logs and not logs[0].is_fork:  # a fork's totals include its parent's subagents
        logged = sum(usage.prompt + usage.output for usage in usages)
        session.unlogged_tokens = max(logs[0].counted_tokens - logged, 0)
    return session


@dataclass
class _OpenReply:
    """A reply whose lines are still coming. It has one for each block; the last has its counts."""

    first_line: Object
    message: Object
    blocks: list[Object]
    answers: list[Message] = field(default_factory=list)
    """A tool may have answered one block before the next was written."""

    def goes_on_in(self, line: Object) -> bool:
        """Whether a line is one more block of this reply. Some servers give all replies one id."""
        message = as_object(line.get("message"))
        if not message.get("id") or message["id"] != self.message.get("id"):
            return False
        if _request_of(line) != _request_of(self.first_line):
            return False
        if not self.answers:
            return True
        only_results = all(one.parts and one.parts[0].type == "tool_result" for one in self.answers)
        if not only_results or line.get("apiBlockIndex") == 0:
            return False
        if _request_of(line):
            return True
        ours, theirs = as_object(self.message.get("usage")), as_object(message.get("usage"))
        calls_tool = any(block.get("type") == "tool_use" for block in _blocks(message))
        return calls_tool and all(ours.get(name) == theirs.get(name) for name in _PROMPT_COUNTS)


@dataclass
class _Agent:
    conversation: Conversation
    reply: _OpenReply | None = None

    def hear(self, message: Message) -> None:
        if self.reply:
            self.reply.answers.append(message)
        else:
            self.conversation.history.append(message)

    def speak(self, line: Object) -> None:
        message = as_object(line.get("message"))
        if self.reply and self.reply.goes_on_in(line):
            self.reply.blocks += _blocks(message)
            self.reply.message |= {name: it for name, it in message.items() if it is not None}
        else:
            self.close_reply()
            self.reply = _OpenReply(line, dict(message), _blocks(message))

    def close_reply(self) -> None:
        if self.reply is None:
            return
        line, message, blocks = self.reply.first_line, self.reply.message, self.reply.blocks
        reader = anthropic.AnthropicReader()
        reader.read(message | {"type": "message", "content": blocks})
        self.conversation.answer(
            reader.reply() or Reply(),
            [message.get("id"), line.get("requestId") or [line.get("timestamp"), blocks[:1]]],
            model=reader.model,
            started=moment(line.get("timestamp")),
            usage=reader.usage(),
        )
        self.conversation.history += self.reply.answers
        self.reply = None


class _Log:
    """Follows one file, line by line."""

    def __init__(self, session: Session) -> None:
        self.compactions: list[Object] = []
        self.keeps_compactions = False
        """Newer versions keep the call that wrote each summary, in a file of its own."""
        self.counted_tokens = 0
        self.is_fork = False
        self._session = session
        self._agents: dict[object, _Agent] = {}
        self._seen: set[tuple[str, str]] = set()
        self._begun: datetime | None = None
        self._side_model: str | None = None

    def take(self, line: Object) -> None:
        if self._begun is None and "timestamp" in line:
            self._begun = moment(line["timestamp"])
            self._session.started = self._session.started or self._begun
        match line.get("type"):
            case "user" | "assistant" if not self._is_repeat(line):
                self._take_turn(line)
            case "system" if line.get("subtype") == "compact_boundary":
                if not self._is_repeat(line):
                    self._agent(line).close_reply()
                    self._agent(line).conversation.compact()
                    self.compactions.append(line)
            case "attachment" if as_object(line.get("attachment")).get("type") == "model_call":
                self._take_side_call(line, line["attachment"])
            case "api-request-shape":
                self.keeps_compactions = True
                shape = anthropic.read_request(as_object(line.get("shape")), "")
                (agent := self._agent(line)).close_reply()
                agent.conversation.system, agent.conversation.tools = shape.system, shape.tools
            case "cost-state":
                models = map(as_object, as_object(line.get("modelUsage")).values())
                self.counted_tokens = sum(as_count(it.get(n)) for it in models for n in _TOTALS)

    def finish(self) -> None:
        for agent in self._agents.values():
            agent.close_reply()
        self._agents, self._seen = {}, set()

    def _is_repeat(self, line: Object) -> bool:
        key = as_text(line.get("uuid")), as_text(line.get("timestamp"))
        is_repeat = bool(key[0]) and key in self._seen
        self._seen.add(key)
        return is_repeat

    def _agent(self, line: Object) -> _Agent:
        name = as_text(line.get("agentId")) or bool(line.get("isSidechain"))
        # Early versions gave subagents no id.
        opens_another = name is True and line.get("parentUuid", "") is None
        if opens_another and name in self._agents:
            self._agents.pop(name).close_reply()
        if name not in self._agents:
            self._agents[name] = _Agent(self._session.conversation())
        return self._agents[name]

    def _take_turn(self, line: Object) -> None:
        if len(self._seen) == 1:
            self._session.workspace = self._session.workspace or as_text(line.get("cwd")) or None
            written = moment(line.get("timestamp"))
            self.is_fork = bool(written and self._begun and written < self._begun)
        message = as_object(line.get("message"))
        if line["type"] == "user":
            self._agent(line).hear(anthropic.read_message(message))
        elif message.get("model") != "<synthetic>":
            self._agent(line).speak(line)

    def _take_side_call(self, line: Object, call: Object) -> None:
        self.keeps_compactions = True
        conversation = self._agent(line).conversation
        if sent := as_object(call.get("sent")):
            self._side_model = as_text(sent.get("model")) or None
            conversation.compact()
        if usage := anthropic.read_usage(as_object(as_object(call.get("came")).get("usage"))):
            started, key = moment(line.get("timestamp")), [line.get("uuid"), line.get("timestamp")]
            conversation.answer(Reply(), key, model=self._side_model, started=started, usage=usage)


def _request_of(line: Object) -> object:
    return line.get("requestId") or line.get("requestRef")


def _blocks(message: Object) -> list[Object]:
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else as_objects(content)


FORMAT = SessionFormat(
    name="Claude Code",
    tool="claude",
    identify=identify,
    read=read,
    folders=(".claude", ".config/claude"),
    variables={"CLAUDE_CONFIG_DIR": "", "XDG_CONFIG_HOME": "claude"},
    patterns=("projects/**/*.jsonl*",),
)
