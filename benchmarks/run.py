"""`make bench`. The method and the current figures are in docs/performance.md."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from reheard.replay.parsers.pypi import environment_with
from reheard.sandbox.tasks import harness

HERE = Path(__file__).resolve().parent
BENCHMARKS = ["latency", "load", "disk", "rerun", "replay", "execute", "cost", "startup", "scaling"]
BENCHMARKS += ["budget", "logs", "repair", "viewer"]
PEERS = {
    "CLAUDE_TAP": "claude-tap==0.1.146",
    "TIMEFORK": "timefork==0.3.3",
    "LITELLM": "litellm[proxy]==1.108.22",
    "VCRPY": "vcrpy==10.0.0",
    "DUCKDB": "duckdb==2.0.1",
    "FORGE": "forge-guardrails==0.10.0",
    "AGENTSVIEW": "agentsview==0.46.1",
}
CCUSAGE = "ccusage@20.0.24"
# With a later server library, it answers each stream with status 500.
PORTKEY = "@portkey-ai/gateway@1.15.2", "@hono/node-server@1.14.1"


def node_modules(package: str, *beside: str) -> Path:
    """Installs a package from npm, and returns the folder that holds it."""
    folder = HERE.parent / ".tools" / package.rpartition("/")[2]
    if not folder.exists():
        install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", folder]
        subprocess.run([*install, package, *beside], check=True)
    return folder / "node_modules"


def ccusage() -> Path:
    """Returns the native program, which its Node.js launcher only starts."""
    (program,) = node_modules(CCUSAGE).glob("@ccusage/*/bin/ccusage")
    program.chmod(0o755)
    return program


def main() -> None:
    os.environ["REHEARD_HOME"] = str(HERE.parent / ".tools/home")
    variables = [f"{name}={environment_with(peer)}/bin" for name, peer in PEERS.items()]
    variables += [f"PATH={Path(sys.executable).parent}:/usr/bin:/bin", "LANG=C.UTF-8"]
    variables += [f"CCUSAGE={ccusage()}", f"NODE={shutil.which('node')}"]
    variables += [f"PORTKEY={node_modules(*PORTKEY)}/@portkey-ai/gateway"]
    variables += [f"{name}={os.environ[name]}" for name in {"LOG_MEGABYTES"} & os.environ.keys()]
    os.environ["XDG_CACHE_HOME"] = str(HERE.parent / ".tools/cache")
    harness.parser_names()  # installs swebench there, while there is a network
    variables.append(f"SWEBENCH_CACHE={os.environ['XDG_CACHE_HOME']}")
    if corpus := os.environ.get("REHEARD_CORPUS"):
        variables.append(f"REHEARD_CORPUS={Path(corpus).absolute()}")
    # The peers are other people's code: they get loopback alone, no variables and a new home.
    unshare = ["unshare", "--net", "--pid", "--fork", "--mount-proc"]  # agentsview leaves a daemon
    if os.geteuid() != 0:
        unshare.append("--map-root-user")
    offline = [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", "env", "-i"]
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"\n## {name}", flush=True)
        with TemporaryDirectory() as scratch, TemporaryDirectory() as home:
            script = [sys.executable, "-u", HERE / f"{name}.py"]
            subprocess.run([*offline, *variables, f"HOME={home}", *script], cwd=scratch, check=True)


if __name__ == "__main__":
    main()
