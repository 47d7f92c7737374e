"""The addon itself. mitmproxy calls its methods by name, as each flow goes by."""

import logging
import os
from pathlib import Path

from mitmproxy import ctx
from mitmproxy.addonmanager import Loader
from mitmproxy.http import HTTPFlow

from reheard.common.errors import ReheardError
from reheard.common.text import counted
from reheard.proxy.addon.flow_tap import FlowTap, fault_of
from reheard.proxy.addon.open_run import OpenRun
from reheard.traces.ingest.capture import RECORDING_ENDED, TOOL_HUNG_UP
from reheard.traces.ingest.model_traffic import is_model_traffic
from reheard.traces.ingest.socket_calls import SocketCalls
from reheard.traces.schema.call import CallError

log = logging.getLogger(__name__)


class Reheard:
    """Records the model calls among a proxy's flows as one run, and leaves the rest alone."""

    def __init__(self) -> None:
        self._run: OpenRun | None = None
        self._taps: dict[str, FlowTap] = {}
        self._sockets: dict[str, SocketCalls] = {}

    def load(self, loader: Loader) -> None:
        loader.add_option(
            "reheard_out", str, "", "The run's folder. By default, a new one in reheard's store."
        )

    def running(self) -> None:
        if self._run:
            return
        out = ctx.options.reheard_out
        try:
            self._run = OpenRun(Path(out).expanduser() if out else None, os.environ)
        except ReheardError as error:  # an error at start makes mitmdump exit
            log.error("reheard: %s", str(error).replace("--out", "--set reheard_out=DIR"))
            return
        log.info("reheard: recording to %s", self._run.folder)

    def requestheaders(self, flow: HTTPFlow) -> None:
        if self._run and (tap := FlowTap.if_of_interest(flow)):
            self._taps[flow.id] = tap

    def responseheaders(self, flow: HTTPFlow) -> None:
        if tap := self._taps.get(flow.id):
            tap.follow_response()

    def response(self, flow: HTTPFlow) -> None:
        self._finish(flow.id, None)

    def error(self, flow: HTTPFlow) -> None:
        self._finish(flow.id, fault_of(flow))

    def websocket_message(self, flow: HTTPFlow) -> None:
        calls = self._sockets.get(flow.id)
        if not (calls and flow.websocket and self._run):
            return
        message = flow.websocket.messages[-1]
        if message.from_client:
            calls.from_tool(message.content, message.timestamp)
        elif exchange := calls.from_server(message.content, message.timestamp):
            self._run.record(exchange)

    def websocket_end(self, flow: HTTPFlow) -> None:
        by_tool = flow.websocket is not None and flow.websocket.closed_by_client
        self._close_socket(flow.id, TOOL_HUNG_UP if by_tool else None)

    def done(self) -> None:
        if self._run is None:
            return
        for flow_id in list(self._taps):
            self._finish(flow_id, RECORDING_ENDED)
        for flow_id in list(self._sockets):
            self._close_socket(flow_id, RECORDING_ENDED)
        run, self._run = self._run.finish(), None
        calls = counted(run.summary.calls, "call")
        log.info("reheard: %s; run %s is in %s", calls, run.id, run.folder)

    def _finish(self, flow_id: str, fault: CallError | None) -> None:
        tap = self._taps.pop(flow_id, None)
        if tap is None or self._run is None:
            return
        exchange = tap.finish(fault)
        if tap.flow.websocket:
            self._sockets[flow_id] = SocketCalls(exchange)
        if tap.flow.websocket or is_model_traffic(exchange):
            self._run.record(exchange)

    def _close_socket(self, flow_id: str, fault: CallError | None) -> None:
        if (calls := self._sockets.pop(flow_id, None)) and self._run:
            for exchange in calls.close(fault):
                self._run.record(exchange)
