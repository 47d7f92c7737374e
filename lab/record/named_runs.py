"""The runs that `serve` keeps beside its own, for calls under `/run/NAME/`."""

from reheard.traces.store.run import TRACE, Run


def named_runs(main: Run) -> list[Run]:
    traces = main.folder.absolute().parent.glob(f"*-{main.id}/{TRACE}")
    return [Run(trace.parent) for trace in sorted(traces)]
