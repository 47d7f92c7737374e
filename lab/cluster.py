"""A Dask cluster as an executor.

A job and its result travel as files in the store, which the workers share. The scheduler sees only
paths, so no credential reaches it, and a job that it sends out again is not done twice.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from reheard.common.errors import ClusterError, ReheardError
from reheard.common.files import lock, write_atomic
from reheard.common.parallel import Workers
from reheard.traces.store.find import home, private_folder

if TYPE_CHECKING:
    from distributed import Client

_CONNECT_SECONDS = 10


@contextmanager
def cluster(address: str, jobs: int | None) -> Iterator[Workers]:
    """Connects to a Dask scheduler. `jobs` run at a time, by default one a worker's thread."""
    with (
        TemporaryDirectory(dir=private_folder("jobs"), ignore_cleanup_errors=True) as folder,
        _connect(address) as client,
    ):
        _check_workers(client, Path(folder))
        jobs = jobs or sum(client.nthreads().values())
        executor = _Executor(client, Path(folder), jobs)
        try:
            yield Workers(executor, jobs)
        finally:
            executor.shutdown(wait=False, cancel_futures=True)


def _connect(address: str) -> "Client":
    try:
        from distributed import Client
    except ImportError as error:
        raise ClusterError("--cluster needs Dask; install reheard[cluster]") from error
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        advice = "give the address that `dask scheduler` prints, as tcp://HOST:PORT"
        raise ClusterError(f"no Dask scheduler answers at {address}; {advice}") from error


def _check_workers(client: "Client", folder: Path) -> None:
    """Raises ClusterError unless every worker has our version and sees our folders."""
    try:
        client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
    except TimeoutError as error:
        raise ClusterError("the cluster has no worker; start one with `dask worker`") from error
    ours = version("reheard")
    for worker, theirs in client.run(version, "reheard", on_error="return").items():
        if theirs != ours:
            raise ClusterError(f"the worker {worker} lacks reheard {ours}; install it there")
    for path in folder, Path.cwd():
        for worker, is_shared in client.run(os.path.isdir, path).items():
            if not is_shared:
                raise ClusterError(
                    f"the worker {worker} cannot see {path}; this folder and REHEARD_HOME must be "
                    "on storage that it shares, at the same paths"
                )


class _Executor(ThreadPoolExecutor):
    """Submits jobs to Dask. Each of its threads waits for one job."""

    def __init__(self, client: "Client", folder: Path, jobs: int) -> None:
        super().__init__(jobs)
        self._client, self._folder, self._numbers = client, folder, count()

    def submit[Result](self, fn: Callable[..., Result], /, *args: Any, **kw: Any) -> Future[Result]:
        job = self._folder / str(next(self._numbers))
        job.write_bytes(pickle.dumps(partial(fn, *args, **kw)))
        return super().submit(self._result_of, job)

    def _result_of(self, job: Path) -> Any:
        try:
            self._client.submit(_launch, job, home(), Path.cwd(), retries=1).result()
        except Exception as error:
            advice = "see the workers' logs, and run it again"
            raise ClusterError(f"the cluster could not finish a job ({error}); {advice}") from error
        result = pickle.loads(job.with_suffix(".result").read_bytes())
        if isinstance(result, ReheardError | OSError):
            raise result
        return result


def _launch(job: Path, store: Path, folder: Path) -> None:
    """Runs a job on a worker, in a process of its own that outlives a worker that is killed."""
    command = [sys.executable, "-P", "-m", __name__, str(job)]
    subprocess.run(command, cwd=folder, env=os.environ | {"REHEARD_HOME": str(store)}, check=True)


def _run_job(job: Path) -> None:
    """Stores the job's result beside it, unless an earlier attempt has done so."""
    with job.open("r+b") as file:
        lock(file.fileno())
        if job.with_suffix(".result").exists():
            return
        try:
            result = pickle.load(file)()
        except (ReheardError, OSError) as error:
            result = error
        write_atomic(job.with_suffix(".result"), pickle.dumps(result))


if __name__ == "__main__":
    _run_job(Path(sys.argv[1]))
