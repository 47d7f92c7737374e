"""A scripted model on loopback. It gives fixed replies, and counts four characters as a token."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from reheard.common.jsonutil import dumps, loads
from reheard.traces.schema.call import Reply, Usage
from reheard.traces.schema.messages import Prompt
from reheard.traces.translate.base import Answer
from reheard.traces.translate.chat import ChatWriter
from reheard.traces.wires import chat

_CHARACTERS_PER_TOKEN = 4


@contextmanager
def scripted_model(scripts: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Serves each model's script, round by round, at the base URL that it yields."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            request = loads(self.rfile.read(int(self.headers["Content-Length"])))
            prompt = chat.read_request(request, self.path)
            body = _answer(prompt, scripts[prompt.model or ""])
            self.send_response_only(HTTPStatus.OK)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def _answer(prompt: Prompt, script: Sequence[str]) -> bytes:
    round = sum(message.role == "assistant" for message in prompt.messages)
    text = script[min(round, len(script) - 1)]
    sent = len(prompt.system) + sum(len(message.text) for message in prompt.messages)
    usage = Usage(input=sent // _CHARACTERS_PER_TOKEN, output=len(text) // _CHARACTERS_PER_TOKEN)
    return dumps(ChatWriter(prompt).whole(Answer(Reply(text=text), usage, prompt.model))).encode()
