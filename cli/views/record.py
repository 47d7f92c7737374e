"""What `record` and `serve` say, all of it on stderr."""

import shlex
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from reheard.cli.views.grade import grade_lines
from reheard.cli.views.notices import folded, notice
from reheard.cli.views.outcome import explained
from reheard.common.text import counted, one_line, printable
from reheard.lab.record.lost_calls import count_repairable
from reheard.lab.record.named_runs import named_runs
from reheard.lab.record.session import Recorded
from reheard.traces.schema.call import Call, CallStats
from reheard.traces.store.run import Run

if TYPE_CHECKING:
    from reheard.lab.rerun.run import Reran


def print_address(address: str, variables: Mapping[str, str]) -> None:
    notice(f"listening on {address}; in the tool's shell, run:")
    for name, value in variables.items():
        click.echo(f"  export {name}={shlex.quote(value)}", err=True)


def print_call(call: Call) -> None:
    if call.is_model_call and sys.stderr.isatty():  # a pipe that nobody reads would stop recording
        usage = call.usage and f"{call.usage.prompt:,} in, {call.usage.output:,} out"
        outcome = call.error.message if call.error else usage or "no usage"
        if call.repairs:
            outcome += ", repaired"
        notice(one_line(f"{call.status} {call.model}: {outcome}", 70))


def print_outcome(recorded: Recorded) -> None:
    summary = recorded.run.summary
    if summary.ended == "timeout":
        notice("the time was up, and the tool was ended")
    if summary.lost_calls:
        notice(f"{counted(summary.lost_calls, 'call')} reached the model but not the trace")
    if summary.calls:
        _print_bill(recorded)
        _print_repairs(recorded)
    elif not summary.lost_calls:
        _print_why_no_calls(recorded)
    if summary.grade:
        notice(str(summary.grade))
        for line in grade_lines(summary.grade):
            click.echo(f"  {line}", err=True)
    notice(f"run {summary.id} is in {recorded.run.folder}")


def print_served(recorded: Recorded) -> None:
    """Prints the outcome of each run that a standing proxy kept."""
    named = named_runs(recorded.run)
    if recorded.run.summary.calls or not named:
        print_outcome(recorded)
    for run in named:
        print_outcome(replace(recorded, run=run))


def print_rerun(original: Run, reran: "Reran") -> None:
    first_of_each = {divergence.what: divergence for divergence in reversed(reran.divergences)}
    for divergence in reversed(first_of_each.values()):
        where = f"round {divergence.round}"
        if divergence.thread not in (None, 1):
            where += f" of thread {divergence.thread}"
        if divergence.what == "course":
            notice(f"diverged at {where}: {divergence.detail}")
        else:
            notice(f"diverged at {where}, in the {divergence.what} (- recorded, + now):")
            for line in divergence.detail.split("\n"):
                click.echo(folded(f"  {printable(line)[:160]}", sys.stderr), err=True)
    if not reran.divergences:
        notice(f"every request matched run {original.id}")
    print_outcome(reran.recorded)
    if outcome := reran.recorded.run.summary.outcome:
        for line in explained(original, outcome):
            notice(line)


def _print_repairs(recorded: Recorded) -> None:
    if recorded.repairs:
        calls = list(recorded.run.read(CallStats))
        repaired = sum(any(it.kind != "nudge" for it in call.repairs) for call in calls)
        nudged = sum(any(it.kind == "nudge" for it in call.repairs) for call in calls)
        nudges = f", {counted(nudged, 'nudge')}" if nudged else ""
        notice(f"{_replies(repaired)} repaired{nudges}")
    elif lost := count_repairable(recorded.run):
        notice(f"{_replies(lost)} held a call that the tool could not run; --repair fixes that")


def _replies(count: int) -> str:
    return "1 reply" if count == 1 else f"{count:,} replies"


def _print_bill(recorded: Recorded) -> None:
    summary = recorded.run.summary
    calls = counted(summary.calls, "call")
    if summary.failed_calls:
        calls += f" ({summary.failed_calls:,} failed)"
    if all(
        call.source == "replayed" for call in recorded.run.read(CallStats) if call.is_model_call
    ):
        return notice(f"{calls} served from the recording, $0")  # with no wait for the price list

    from reheard.analysis.bill import Bill
    from reheard.cli.views.cost import print_caveats, spent

    bill = Bill([recorded.run])
    notice(f"{calls}, {spent(bill.total())}")
    return print_caveats(bill)


def _print_why_no_calls(recorded: Recorded) -> None:
    notice("no model call was recorded")
    others = {f"{call.method} {call.url}": None for call in recorded.run.read(CallStats)}
    if recorded.distrusting:
        notice(f"the tool refused our certificate for {', '.join(recorded.distrusting)}")
        notice("give it the file in $SSL_CERT_FILE as its CA bundle, or use --upstream URL")
    elif recorded.passed_by:
        notice(f"the tool contacted {', '.join(recorded.passed_by[:8])}")
        notice(f"if one of these serves the model, add: --host {recorded.passed_by[0]}")
    elif others:
        notice(f"it sent only other requests, such as {next(iter(others))}; they are kept raw")
    else:
        notice("the tool contacted no host through the proxy")
    if not recorded.distrusting:
        # A tool's telemetry may come through the proxy while its model calls do not.
        notice("for a local or plain-HTTP server in the tool's own settings, add: --host HOST:PORT")
        notice("for a tool that reads OPENAI_BASE_URL or its like, add: --upstream URL")
        notice("a daemon or tmux server that was running before is not recorded; stop it first")
