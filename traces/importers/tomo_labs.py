"""The trace folder of tomo-labs' proxy: `requests.jsonl`, and a `resp-N.txt` for each request."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from reheard.common.jsonutil import Object, as_count, as_number, as_object, as_text, dumps
from reheard.traces.importers.base import Log, moment
from reheard.traces.importers.files import LogFile, read_file
from reheard.traces.ingest.capture import Entry, Exchange, Side, capture
from reheard.traces.redaction.redactor import Redactor
from reheard.traces.schema.call import Usage
from reheard.traces.schema.grade import Result
from reheard.traces.wires import wire_for

_GZIP = b"\x1f\x8b"


def read(file: LogFile) -> list[Log]:
    if not file.name.startswith("requests.jsonl"):
        return []
    if not any("path" in line and "body" in line for line in file.lines):
        return []
    folder = file.path.absolute().parent
    outcome = as_object(next(iter(_records(folder.parent / "result.json")), None))
    result: Result | None = None
    if isinstance(passed := outcome.get("passed"), bool):
        result = "pass" if passed else "fail"
    log = Log(
        tool=as_text(outcome.get("tool")) or None,
        task=as_text(outcome.get("scenario")) or None,
        result=result,
        entries=_entries(file.lines, folder),
    )
    return [log]


def _records(path: Path) -> list[Object]:
    return read_file(path).lines if path.is_file() else []


def _entries(requests: list[Object], folder: Path) -> Iterator[Entry]:
    usages = {as_count(row.get("seq")): row for row in _records(folder / "usage.jsonl")}
    timings = {as_count(row.get("seq")): row for row in _records(folder / "latency.jsonl")}
    numbers = sorted(as_count(path.stem[len("resp-") :]) for path in folder.glob("resp-*.txt"))
    redactor = Redactor()
    for index, request in enumerate(requests):
        # A translated call has a path such as "/v1/chat/completions (from messages)".
        path = as_text(request.get("path")).partition(" ")[0]
        if wire_for(path) is None or request.get("method", "POST") != "POST":
            continue
        seq = as_count(request.get("seq")) or next(iter(numbers[index:]), 0)
        saved, timing = folder / f"resp-{seq}.txt", timings.get(seq, {})
        body = read_file(saved).data if saved.is_file() else b""
        started = moment(request.get("ts"))
        exchange = Exchange(
            method="POST",
            url=path,
            started=started.timestamp() if started else 0,
            request=Side([], [dumps(request.get("body")).encode()]),
            response=Side([("content-encoding", "gzip")] if body[:2] == _GZIP else [], [body]),
            arrivals=[(as_number(timing.get("ttfb_ms")) or 0) / 1000],
            duration=(as_number(timing.get("total_ms")) or 0) / 1000,
            status=as_count(timing.get("status")) or 200,
            source="imported",
        )
        entry = capture(exchange, redactor)
        usage = entry.call.usage or _usage(usages.get(seq))
        call = structs.replace(entry.call, started=started, usage=usage, queue_ms=None, pace=())
        if not timing:
            call = structs.replace(call, first_token_ms=None, duration_ms=None)
        yield replace(entry, call=call)


def _usage(row: Object | None) -> Usage | None:
    if row is None or row.get("prompt_tokens") is None:
        return None
    read, written = as_count(row.get("cached_tokens")), as_count(row.get("cache_write_tokens"))
    return Usage(
        input=max(as_count(row.get("prompt_tokens")) - read - written, 0),
        cache_read=read,
        cache_write=written,
        output=as_count(row.get("completion_tokens")),
        cost_usd=as_number(row.get("cost_usd")),  # the proxy copies the provider's figure
    )
