"""`summary.json`: what a run was, and its totals."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from msgspec import Struct, structs

from reheard.traces.schema.call import FORMAT_VERSION, CallStats, Count, Source
from reheard.traces.schema.grade import Grade, Result
from reheard.traces.schema.outcome import Outcome, State

type Ended = Literal["finished", "step limit", "timeout", "crash"]

STEP_LIMIT_EXIT_CODE = 75
"""A tool that exits with this is taken to have run out of steps, as `reheard agent` does."""


class LoggedEnvironment(Struct, frozen=True, kw_only=True):
    """How an imported log says that its actions were executed. None: it does not say."""

    variables: dict[str, str] = {}
    action_seconds: float | None = None
    shell: Literal["bash", "sh"] | None = None
    state: State | None = None
    submits_diff: bool = False
    """The grade is that of a diff, which is in `final.diff` if the run got so far."""


class Summary(Struct, frozen=True, kw_only=True):
    v: int = FORMAT_VERSION
    id: str
    source: Source = "live"
    tool: str | None = None
    model: str | None = None
    """The model that was sent the most tokens."""
    task: str | None = None
    labels: dict[str, str] = {}
    command: tuple[str, ...] = ()
    workspace: str | None = None
    session: str | None = None
    """The tool's own id for an imported session."""
    environment: LoggedEnvironment | None = None
    started: datetime | None = None
    finished: datetime | None = None
    ended: Ended | None = None
    """None while the run is being recorded, and where an imported log does not say."""
    exit_code: int | None = None
    cut_short: bool = False
    """The recorder itself was killed, and this summary was rebuilt from the trace."""
    result: Result | None = None
    grade: Grade | None = None
    """How `result` came about, where reheard ran the grader."""
    rerun_of: str | None = None
    """The id of the run whose replies this one was served."""
    outcome: Outcome | None = None
    """A rerun's grade beside that run's."""
    calls: int = 0
    failed_calls: int = 0
    lost_calls: Count = 0
    """Calls that were forwarded but could not be written, as on a full disk."""
    unlogged_tokens: Count = 0
    """Those that an imported session's tool counted, for calls that its log does not hold."""
    input: int | None = None
    """None, like the other counts, if no call came with any."""
    cache_read: int | None = None
    cache_write: int | None = None
    output: int | None = None


def with_totals(summary: Summary, calls: Iterable[CallStats]) -> Summary:
    """Returns the summary with the counts of these calls, and their main model."""
    own = [call for call in calls if call.is_model_call]
    counts = {"calls": len(own), "failed_calls": sum(call.error is not None for call in own)}
    if usages := [call.usage for call in own if call.usage]:
        for name in "input", "cache_read", "cache_write", "output":
            counts[name] = sum(getattr(usage, name) for usage in usages)
    models: Counter[str] = Counter()
    for call in own:
        if call.model:
            models[call.model] += call.usage.prompt + 1 if call.usage else 1
    model = max(models, key=models.__getitem__, default=summary.model)
    return structs.replace(summary, model=model, **counts)
