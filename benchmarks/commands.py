"""The time of each command as a user calls it, on 1 run and on 1,000."""

import json
import random
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import traffic

ROUNDS, REPEATS = 20, 3
STRICT = Path(__file__).resolve().parent.parent / "examples/one_bash_block.py"
COMMANDS = ["runs {}", "cost {}", "replay {}", f"replay {{}} --baseline {STRICT}:parse", "audit {}"]
COMMANDS += ["report {}", "export {} --to parquet"]
FILES = 5000


def write_trajectory(path: Path, chance: random.Random) -> None:
    """As mini-swe-agent would log it, with one fence in six left open."""
    messages = [{"role": "user", "content": traffic.code(chance, 5000)}]
    for _ in range(ROUNDS):
        close = "\n```" * (chance.random() > 1 / 6)
        script = traffic.code(chance, 600)
        text = f"THOUGHT: try this.\n\n```bash\npython - <<'PY'\n{script}\nPY{close}"
        answer = (
            f"<returncode>0</returncode>\n{traffic.code(chance, 1500)}"
            if close
            else "No action found."
        )
        extra = {"response": traffic.completion(text)}
        messages += [
            {"role": "assistant", "content": text, "extra": extra},
            {"role": "user", "content": answer},
        ]
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"trajectory_format": "mini-swe-agent-1", "messages": messages}))


def seconds(line: str, before: Callable[[], object] = tuple, folder: str = ".") -> float:
    times = []
    for _ in range(REPEATS):
        before()
        start = time.perf_counter()
        subprocess.run(["reheard", *shlex.split(line)], check=True, capture_output=True, cwd=folder)
        times.append(time.perf_counter() - start)
    return median(times)


def imported(count: int, chance: random.Random) -> float:
    for number in range(count):
        write_trajectory(Path(f"logs{count}/{number}.traj.json"), chance)
    out = f"runs{count}"
    return seconds(
        f"import logs{count} --out {out}", lambda: shutil.rmtree(out, ignore_errors=True)
    )


def snapshot_cost(chance: random.Random) -> float:
    for number in range(FILES):
        file = Path(f"repo/package{number % 250}/module{number}.py")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(traffic.code(chance, 4000))
    commit = "git init && git add . && git -c user.name=x -c user.email=x@localhost commit -m x"
    subprocess.run(
        f"{commit} && reheard record -- true",
        shell=True,
        cwd="repo",
        check=True,
        capture_output=True,
    )
    return seconds("record -- true", folder="repo") - seconds(
        "record --no-snapshot -- true", folder="repo"
    )


def main() -> None:
    chance = random.Random(1)
    print("\n| Command | 1 run | 1,000 runs |\n|---|--:|--:|")
    print(f"| `import` | {imported(1, chance):.2f} | {imported(1000, chance):.2f} |")
    for command in COMMANDS:
        small, large = (seconds(command.format(f"runs{count}")) for count in (1, 1000))
        name = command.replace(" {}", "").replace(str(STRICT), "FILE.py")
        print(f"| `{name}` | {small:.2f} | {large:.2f} |")
    for line in "analyze runs1", "export runs1 --to atif", "record -- true", "demo", "--help":
        print(f"| `{line.replace(' runs1', '')}` | {seconds(line):.2f} | |")
    print(f"\nA snapshot of {FILES:,} files, after the first, adds {snapshot_cost(chance):.2f} s.")


if __name__ == "__main__":
    main()
