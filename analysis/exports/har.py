"""HTTP Archive 1.2, with the bodies unpacked."""

from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from http.client import responses
from importlib.metadata import version
from urllib.parse import parse_qsl, urlsplit

from reheard.common.errors import InputError, TraceError
from reheard.common.jsonutil import Object, encode
from reheard.traces.ingest.capture import WEBSOCKET
from reheard.traces.schema.call import Call, Payload
from reheard.traces.store.run import Run


def pieces(run: Run, costs: Mapping[int, float | None]) -> Iterator[bytes]:
    """Yields an entry at a time, since each request repeats the whole conversation."""
    if costs and not any(call.request for call in run.calls()):
        raise InputError(f"run {run.id} was imported without its HTTP traffic; try --to atif")
    creator = {"name": "reheard", "version": version("reheard")}
    yield b'{"log":{"version":"1.2","creator":%s,"entries":[' % encode(creator)
    comma = b""
    for call in run.calls():
        if call.request and call.response:
            yield comma + b"\n" + encode(_entry(run, call, call.request, call.response))
            comma = b","
    yield b"\n]}}\n"


def _entry(run: Run, call: Call, request: Payload, response: Payload) -> Object:
    whole, waited = call.duration_ms or 0, call.first_token_ms or call.duration_ms or 0
    query = [{"name": k, "value": v} for k, v in parse_qsl(urlsplit(call.url or "").query)]
    asked: Object = {"method": "POST" if call.method == WEBSOCKET else call.method, "url": call.url}
    asked["queryString"] = query
    if request.size:
        asked["postData"] = _content(request, lambda: run.request_body(call))
    answered = {"status": call.status or 0, "statusText": responses.get(call.status or 0, "")}
    content = _content(response, lambda: run.response_body(call)) | {"size": response.size}
    timings = {
        "blocked": call.queue_ms or 0,
        "send": 0,
        "wait": waited,
        "receive": max(whole - waited, 0),
    }
    return {
        "startedDateTime": call.started.isoformat() if call.started else "1970-01-01T00:00:00Z",
        "time": sum(timings.values()),
        "request": _message(request) | asked,
        "response": _message(response) | answered | {"content": content, "redirectURL": ""},
        "cache": {},
        "timings": timings,
    }


def _message(payload: Payload) -> Object:
    headers = [
        {"name": h.name, "value": h.value} for h in payload.headers if h.name != "content-encoding"
    ]
    return {
        "httpVersion": "HTTP/1.1",
        "cookies": [],
        "headers": headers,
        "headersSize": -1,
        "bodySize": -1,
    }


def _content(payload: Payload, read: Callable[[], bytes | None]) -> Object:
    kind = {"mimeType": next((h.value for h in payload.headers if h.name == "content-type"), "")}
    try:
        body = read() or b""
        return kind | {"text": body.decode()}
    except TraceError:
        return kind | {"text": "", "comment": "lost with a damaged line of the trace"}
    except UnicodeDecodeError:
        return kind | {"text": b64encode(body).decode(), "encoding": "base64"}
