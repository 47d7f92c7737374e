"""Short commands, each beside the import that it cannot do without."""

import random
from pathlib import Path

import traffic
from measure import forget_cache, heading, in_turns, row

PAIRS = {
    "--help": "click",
    "record -- true": "mitmproxy.addons.proxyserver, mitmproxy.addons.tlsconfig, mitmproxy.master",
    "runs runs": "polars",
}
FILES = 5000


def snapshot_seconds(chance: random.Random) -> float:
    for number in range(FILES):
        file = Path(f"repo/package{number % 250}/module{number}.py")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(traffic.code(chance, 4000))
    commit = "git init && git add . && git -c user.name=x -c user.email=x@localhost commit -m x"
    in_turns(f"cd repo && {commit} && reheard record -- true", times=1)
    records = (f"cd repo && reheard record {option} -- true" for option in ("", "--no-snapshot"))
    kept, without = in_turns(*records, times=5)
    return kept.seconds - without.seconds


def main() -> None:
    chance = random.Random(5)
    for number in range(100):
        traffic.record(Path(f"seed/{number}"), chance, rounds=20)
    traffic.multiply(Path("seed"), Path("runs"), 10)
    heading("Command", "Beside importing", "Seconds", "The import", "Ratio", words=2)
    for command, modules in PAIRS.items():
        ours, bare = in_turns(f"reheard {command}", f"python -c 'import {modules}'", times=11)
        title, library = command.replace("runs runs", "runs"), modules.partition(".")[0]
        row(f"`{title}`", library, ours.seconds, bare.seconds, ours.seconds / bare.seconds)
    first, bare = in_turns(
        "reheard runs runs", "python -c 'import polars'", times=11, before=forget_cache
    )
    row("`runs`, first time", library, first.seconds, bare.seconds, first.seconds / bare.seconds)
    print(
        f"\nA snapshot of {FILES:,} files, after the first, adds {snapshot_seconds(chance):.2f} s."
    )


if __name__ == "__main__":
    main()
