"""`make bench`. The method and the current figures are in docs/performance.md."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from reheard.replay.parsers.pypi import environment_with

HERE = Path(__file__).resolve().parent
BENCHMARKS = ["latency", "load", "disk", "rerun", "replay", "execute", "cost", "startup", "scaling"]
PEERS = {
    "CLAUDE_TAP": "claude-tap==0.1.146",
    "TIMEFORK": "timefork==0.3.3",
    "LITELLM": "litellm[proxy]==1.108.22",
    "VCRPY": "vcrpy==10.0.0",
    "DUCKDB": "duckdb==2.0.1",
}


def main() -> None:
    os.environ["REHEARD_HOME"] = str(HERE.parent / ".tools/home")
    variables = [f"{name}={environment_with(peer)}/bin" for name, peer in PEERS.items()]
    variables += [f"PATH={Path(sys.executable).parent}:/usr/bin:/bin", "LANG=C.UTF-8"]
    # The peers are other people's code: they get loopback alone, no variables and a new home.
    unshare = ["unshare", "--net", *["--map-root-user"] * (os.geteuid() != 0)]
    offline = [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", "env", "-i"]
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"\n## {name}", flush=True)
        with TemporaryDirectory() as scratch, TemporaryDirectory() as home:
            script = [sys.executable, "-u", HERE / f"{name}.py"]
            subprocess.run([*offline, *variables, f"HOME={home}", *script], cwd=scratch, check=True)


if __name__ == "__main__":
    main()
