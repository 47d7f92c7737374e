"""One tool run again from its recording: the whole command, and what each further call adds."""

import os
import random
import shutil
from pathlib import Path

import provider
import proxies
import traffic
from measure import heading, in_turns, row, timed

SHORT, LONG = 10, 100
NAMES = ["reheard", "timefork", "vcrpy"]


def seconds_for(rounds: int) -> list[float]:
    agent = f"$VCRPY/python agent.py {rounds}"
    with_cassette = f"cd vcrpy; OPENAI_BASE_URL={proxies.UPSTREAM}/v1 {agent} {rounds}.yaml"
    timed(f"cd reheard; reheard record --out ../{rounds} --upstream {proxies.UPSTREAM} -- {agent}")
    timed(f"cd timefork; $TIMEFORK/timefork record -- {agent}")
    timed(with_cassette)
    taken = in_turns(
        f"cd reheard; reheard rerun ../{rounds} --strict",
        f"cd timefork; $TIMEFORK/timefork replay last --on-diverge block -- {agent}",
        times=7,
    )
    taken.append(timed(with_cassette))  # once, since 100 calls take half a minute
    return [one.seconds for one in taken]


def main() -> None:
    provider.start()
    os.environ["TIMEFORK_UPSTREAM_OPENAI"] = proxies.UPSTREAM
    for workspace in map(Path, NAMES):
        timed(f"git init {workspace}")
        shutil.copy(Path(__file__).with_name("agent.py"), workspace)
        (workspace / "source.txt").write_text(traffic.code(random.Random(2), 2_000_000))
    timed("cd timefork; $TIMEFORK/timefork init")
    short, long = seconds_for(SHORT), seconds_for(LONG)
    each = [(b - a) / (LONG - SHORT) * 1000 for a, b in zip(short, long, strict=True)]
    heading("", *NAMES, "Of timefork's", "Of the best")
    titles = f"Seconds for {SHORT} calls", f"Seconds for {LONG} calls", "Each further call, ms"
    for title, figures in zip(titles, (short, long, each), strict=True):
        row(title, *figures, figures[0] / figures[1], figures[0] / min(figures[1:]))


if __name__ == "__main__":
    main()
