"""`make bench`. The method and the current figures are in docs/performance.md."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from reheard.replay.parsers.releases import environment_with

HERE = Path(__file__).resolve().parent
PEERS = ["claude-tap==0.1.146", "timefork==0.3.3"]


def main() -> None:
    os.environ["REHEARD_HOME"] = str(HERE.parent / ".tools/home")
    peers = [environment_with(peer) / "bin" for peer in PEERS]
    path = os.pathsep.join(map(str, [Path(sys.executable).parent, *peers, "/usr/bin", "/bin"]))
    # The peers are other people's code: they get loopback alone, no variables and a new home.
    unshare = ["unshare", "--net", *["--map-root-user"] * (os.geteuid() != 0)]
    offline = [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", "env", "-i"]
    for name in sys.argv[1:] or ["latency", "commands"]:
        with TemporaryDirectory() as scratch:
            variables = [f"PATH={path}", f"HOME={scratch}", "LANG=C.UTF-8"]
            script = [sys.executable, "-u", HERE / f"{name}.py"]
            subprocess.run([*offline, *variables, *script], cwd=scratch, check=True)


if __name__ == "__main__":
    main()
