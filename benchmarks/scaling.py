"""Each command beside itself on ten times the input."""

import json
import random
import shutil
from pathlib import Path

import traffic
from measure import forget_cache, heading, in_turns, row, timed

STRICT = Path(__file__).resolve().parent.parent / "examples/one_bash_block.py"
SIZES = {"runs": 200, "rounds": 200, "graded runs": 4}
COMMANDS = [
    ("import logs{} --out imported/$$", "runs"),
    ("audit runs{}", "runs"),
    (f"replay runs{{}} --baseline {STRICT}:parse", "runs"),
    ("report runs{}", "runs"),
    ("export runs{} --to parquet -o out", "runs"),
    ("import log{} --out imported/$$", "rounds"),
    ("analyze run{}", "rounds"),
    ("export run{} --to atif -o out", "rounds"),
    ("export run{} --to otlp -o out", "rounds"),
    ("replay graded{} --execute", "graded runs"),
]


def write_trajectory(path: Path, chance: random.Random, rounds: int) -> None:
    """As mini-swe-agent would log it."""
    messages = []
    for history, response in traffic.dialogue(chance, rounds, "gpt-4o"):
        messages += history[len(messages) :]
        messages.append(response["choices"][0]["message"] | {"extra": {"response": response}})
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"trajectory_format": "mini-swe-agent-1", "messages": messages}))


def prepare(scale: int, chance: random.Random) -> None:
    for number in range(SIZES["runs"] * scale):
        write_trajectory(Path(f"logs{scale}/{number}.traj.json"), chance, rounds=20)
    write_trajectory(Path(f"log{scale}/one.traj.json"), chance, SIZES["rounds"] * scale)
    timed(f"reheard import logs{scale} --out runs{scale}")
    timed(f"reheard import log{scale} --out run{scale}")
    for number in range(SIZES["graded runs"] * scale):
        shutil.copytree("demo/glued-fence", f"graded{scale}/{number}")


def forget() -> None:
    forget_cache()
    shutil.rmtree("imported", ignore_errors=True)


def main() -> None:
    demo = timed("reheard demo --out demo")
    for scale in 1, 10:
        prepare(scale, random.Random(scale))
    heading("Command", "Small input", "Seconds", "At ten times", "Ratio", "MB", "Then", words=2)
    for command, unit in COMMANDS:
        lines = (f"reheard {command.format(scale)}" for scale in (1, 10))
        small, large = in_turns(*lines, before=forget)
        name, _, *options = command.partition(" -o")[0].partition(" --out")[0].split()
        title = " ".join([name, *options]).replace(str(STRICT), "FILE.py")
        times = small.seconds, large.seconds, large.seconds / small.seconds
        sizes = round(small.megabytes), round(large.megabytes)
        row(f"`{title}`", f"{SIZES[unit]} {unit}", *times, *sizes)
    print(f"\n`demo` takes {demo.seconds:.1f} s.")


if __name__ == "__main__":
    main()
