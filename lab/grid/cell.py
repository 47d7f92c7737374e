"""Records one cell in a process of its own, which may outlive the grid that started it."""

import pickle
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryFile

from reheard.common.errors import ReheardError
from reheard.lab.grid.suite import Cell
from reheard.lab.record.budget import Budget

_USUAL_SECONDS = 1800


def record_cell(cell: Cell, out: Path, budget: Budget | None, folder: Path, lock: int) -> str:
    """Records into `out`, from `folder`, and returns the last line that the process printed.

    The process inherits the open file `lock`.
    """
    with TemporaryFile() as output:
        subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            cwd=folder,
            input=pickle.dumps((cell, out, budget)),
            stdout=output,
            stderr=output,
            pass_fds=[lock],
            check=False,
        )
        output.seek(max(output.tell() - 2000, 0))
        return output.read().decode(errors="replace").strip().rpartition("\n")[2]


def _record(cell: Cell, out: Path, budget: Budget | None) -> None:
    from reheard.lab.record.run import Job, record
    from reheard.lab.record.session import Settings

    options = cell.tool.options
    job = Job(
        command=cell.tool.command,
        variables=options.env,
        timeout=options.timeout or cell.task.seconds or _USUAL_SECONDS,
        grade=options.grade,
        task=cell.task,
        sandbox=cell.tool.sandbox,
    )
    settings = Settings(
        out=out,
        upstream=options.upstream,
        hosts=options.host,
        bridge=options.bridge(cell.model),
        budget=budget,
        max_repeats=options.max_repeats,
        repair=options.repair,
        nudge=options.nudge,
        tool=cell.tool.name,
        labels=options.label,
        listed=False,  # a grid's cells are found through its folder
    )
    record(job, settings)


if __name__ == "__main__":
    try:
        _record(*pickle.loads(sys.stdin.buffer.read()))
    except (ReheardError, OSError) as error:
        sys.exit(str(error))
