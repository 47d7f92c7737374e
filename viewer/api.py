"""The live viewer's addresses. Each only reads."""

import asyncio
import time
from collections.abc import Callable
from itertools import islice

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from reheard.common.jsonutil import as_count, encode
from reheard.viewer.live import LiveRuns
from reheard.viewer.open_run import OpenRun
from reheard.viewer.parser_change import ParserChange
from reheard.viewer.search import candidates, hits_in

_LONGEST_WAIT_SECONDS = 10
_PAUSE_SECONDS = 0.025


class Api:
    """`?after=VERSION` holds an answer back until its document has another version."""

    def __init__(self, live: LiveRuns, change: ParserChange | None) -> None:
        self._live, self._change = live, change
        self.is_stopping = False

    def routes(self) -> list[Route]:
        return [
            Route("/api/runs", self.runs),
            Route("/api/outline", self.outline),
            Route("/api/findings", self.findings),
            Route("/api/fingerprints", self.fingerprints),
            Route("/api/contents", self.contents),
            Route("/api/search", self.search),
            Route("/api/parser", self.parser),
        ]

    async def runs(self, request: Request) -> Response:
        return await self._once_changed(request, self._live.catalog, bytes)

    async def outline(self, request: Request) -> Response:
        return await self._once_changed(
            request, lambda: self._run(request), lambda run: encode(run.outline)
        )

    def findings(self, request: Request) -> Response:
        _, run = self._run(request)
        return _json(run.findings)

    def fingerprints(self, request: Request) -> Response:
        _, run = self._run(request)
        return _json(run.fingerprints)

    def contents(self, request: Request) -> Response:
        _, run = self._run(request)
        wanted = set(map(as_count, request.query_params.get("calls", "").split(",")))
        calls = (call for call in run.conversation.calls if call.seq in wanted)
        return _json([run.conversation.contents(call, with_images=True) for call in calls])

    def search(self, request: Request) -> Response:
        """Gives the first `most` hits, those of the newest runs first."""
        text, most = request.query_params.get("text", ""), request.query_params.get("most")
        self._live.catalog()
        runs = self._live.runs
        keys = {run.location: key for key, run in runs.items()}
        hits = (
            {"run": keys[run.location], "hit": hit}
            for run in candidates(list(runs.values()), text)
            for hit in hits_in(run, text)
        )
        return _json(list(islice(hits, as_count(most))))

    def parser(self, request: Request) -> Response:
        return _json(self._change)

    def _run(self, request: Request) -> tuple[str, OpenRun]:
        key = request.query_params.get("run", "")
        if (followed := self._live.find(key)) is None:
            raise HTTPException(404, f"There is no run {key} here.")
        return followed.now()

    async def _once_changed[Found](
        self,
        request: Request,
        look: Callable[[], tuple[str, Found]],
        as_json: Callable[[Found], bytes],
    ) -> Response:
        """Looks until the version is new, or else answers with no content."""
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while not (self.is_stopping or time.monotonic() > deadline):
            version, found = await run_in_threadpool(look)
            if version != request.query_params.get("after"):
                content = await run_in_threadpool(as_json, found)
                return Response(content, 200, {"x-version": version}, "application/json")
            await asyncio.sleep(_PAUSE_SECONDS)
            if await request.is_disconnected():
                break
        return Response(status_code=204)


def _json(document: object) -> Response:
    return Response(encode(document), media_type="application/json")
