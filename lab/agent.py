"""A small code-as-action agent: ask, parse, run, report back. It is the reference for authors of
harnesses, and the tool that the demo records."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus

import httpx

from reheard.common.errors import ProviderError
from reheard.common.jsonutil import dumps
from reheard.common.text import one_line
from reheard.replay.actions import Action, language_family
from reheard.replay.dialects import hint_for
from reheard.replay.parsers.base import Parser
from reheard.replay.rescore.commands import ACTION_SECONDS
from reheard.replay.rescore.tool_calls import as_code
from reheard.replay.turns import Turn
from reheard.sandbox.isolation.process import run_limited
from reheard.traces.schema.call import FORMAT_VERSION, CallReply
from reheard.traces.schema.messages import Message, Prompt
from reheard.traces.translate.base import Options
from reheard.traces.translate.chat import write_request
from reheard.traces.wires import WIRES

SYSTEM = """\
You are a coding agent at work in the current folder. {hint}
You get each action's output in the next message. Every action starts in a new process.
When the task is done, say so in a reply that holds no action."""
NUDGE = "You took no action. Take the next one now, or say that the task is done."
UNREAD = "No action was found in your reply. Write it as a fenced code block."
CUT_OFF = "Your reply was cut off by the token limit. Take a smaller step."

_INTERPRETERS = {"bash": ("bash", "-c"), "python": ("python3", "-c"), "javascript": ("node", "-e")}
_RETRIED = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
_PAUSES = (1, 4, 15)


@dataclass
class Model:
    """A model behind an OpenAI chat endpoint."""

    name: str
    base_url: str
    key: str | None
    client: httpx.Client = field(default_factory=lambda: httpx.Client(timeout=600))

    def ask(self, prompt: Prompt) -> Turn[CallReply]:
        """Sends a prompt, and tries again while the model is busy. Raises ProviderError."""
        response = self._post(prompt)
        for pause in _PAUSES:
            if response.status_code not in _RETRIED:
                break
            time.sleep(pause)
            response = self._post(prompt)
        reading = WIRES["chat"].read_response(response.content)
        if response.is_error or reading.error or reading.reply is None:
            cause = one_line(reading.error or response.text, 300)
            raise ProviderError(f"{self.name} answered {response.status_code}: {cause}")
        call = CallReply(
            v=FORMAT_VERSION, seq=0, source="live", model=self.name, reply=reading.reply
        )
        return Turn(call, reading.reply)

    def _post(self, prompt: Prompt) -> httpx.Response:
        headers = {"Content-Type": "application/json"}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        url = f"{self.base_url.rstrip('/')}/chat/completions"
        try:
            return self.client.post(
                url, content=dumps(write_request(prompt, Options())), headers=headers
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ProviderError(
                f"cannot reach the model: {error}; check OPENAI_BASE_URL"
            ) from error


@dataclass
class Agent:
    """Asks the model and runs its actions, round by round. `show` gets each message."""

    model: Model
    parser: Parser
    guard: Parser
    show: Callable[[Message], None]
    max_rounds: int = 30
    action_seconds: float = ACTION_SECONDS

    def work(self, task: str) -> bool:
        """Works on a task, and returns whether the model finished within `max_rounds`."""
        system = SYSTEM.format(hint=hint_for(self.model.name))
        messages = [Message.of("user", task)]
        nudged = False
        for _ in range(self.max_rounds):
            prompt = Prompt(model=self.model.name, system=system, messages=tuple(messages))
            turn = self.model.ask(prompt)
            messages.append(Message.of("assistant", turn.reply.text))
            self.show(messages[-1])
            parsed = self.parser.parse(turn)
            if parsed.actions:
                feedback, nudged = "\n".join(map(self._perform, parsed.actions)), False
            elif parsed.error or turn.call.cut_off:
                feedback = parsed.error or CUT_OFF
            elif (ours := turn.read()).flaw or ours.dialect not in (None, "fence"):
                feedback = UNREAD
            elif not nudged and self.guard.is_stall(turn):
                feedback, nudged = NUDGE, True
            else:
                return True
            messages.append(Message.of("user", feedback))
            self.show(messages[-1])
        return False

    def _perform(self, action: Action) -> str:
        code = as_code(action)
        interpreter = code and _INTERPRETERS.get(language_family(code.language or "bash"))
        if not (code and interpreter):
            return "That action was not run: only sh, python and javascript can be."
        try:
            done = run_limited([*interpreter, code.code], seconds=self.action_seconds)
        except (OSError, ValueError) as error:
            return f"That action was not run: {error}"
        ending = f"stopped: {done.limit}" if done.limit else f"exit code {done.exit_code}"
        return f"[{ending}]\n{done.output}".rstrip()
