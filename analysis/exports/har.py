"""HTTP Archive 1.2, with the bodies unpacked."""

from base64 import b64encode
from collections.abc import Mapping
from http.client import responses
from importlib.metadata import version
from urllib.parse import parse_qsl, urlsplit

from reheard.traces.call import Call, Payload
from reheard.traces.capture import WEBSOCKET
from reheard.traces.errors import InputError
from reheard.traces.jsontext import Object
from reheard.traces.run import Run


def document(run: Run, costs: Mapping[int, float | None]) -> Object:
    calls = list(run.calls())
    entries = [
        _entry(run, call, call.request, call.response)
        for call in calls
        if call.request and call.response
    ]
    if calls and not entries:
        raise InputError(f"run {run.id} was imported without its HTTP traffic; try --to atif")
    creator = {"name": "reheard", "version": version("reheard")}
    return {"log": {"version": "1.2", "creator": creator, "entries": entries}}


def _entry(run: Run, call: Call, request: Payload, response: Payload) -> Object:
    whole, waited = call.duration_ms or 0, call.first_token_ms or call.duration_ms or 0
    query = [{"name": k, "value": v} for k, v in parse_qsl(urlsplit(call.url or "").query)]
    asked: Object = {"method": "POST" if call.method == WEBSOCKET else call.method, "url": call.url}
    asked |= {"queryString": query, "postData": _content(request, run.request_body(call) or b"")}
    answered = {"status": call.status or 0, "statusText": responses.get(call.status or 0, "")}
    content = _content(response, run.response_body(call) or b"") | {"size": response.size}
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


def _content(payload: Payload, body: bytes) -> Object:
    kind = {"mimeType": next((h.value for h in payload.headers if h.name == "content-type"), "")}
    try:
        return kind | {"text": body.decode()}
    except UnicodeDecodeError:
        return kind | {"text": b64encode(body).decode(), "encoding": "base64"}
