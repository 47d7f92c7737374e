"""A tool that only talks: `agent.py ROUNDS [CASSETTE]`. Its history grows by 2 KB a round, and
every other reply is streamed. With a cassette, vcrpy records or replays it."""

import http.client
import json
import os
import random
import sys
from contextlib import nullcontext
from pathlib import Path
from urllib.parse import urlsplit


def talk(rounds: int) -> None:
    url, chance = urlsplit(os.environ["OPENAI_BASE_URL"]), random.Random(1)
    connection = http.client.HTTPConnection(url.hostname, url.port)
    headers = {"Content-Type": "application/json", "Authorization": "Bearer sk-fake"}
    source, messages = Path("source.txt").read_text(), []
    for round in range(rounds):
        start = chance.randrange(len(source) - 2000)
        messages.append({"role": "user", "content": source[start : start + 2000]})
        body = json.dumps({"model": "gpt-4o", "messages": messages, "stream": round % 2 == 1})
        connection.request("POST", f"{url.path}/chat/completions", body.encode(), headers)
        reply = connection.getresponse().read()
        assert b"word299" in reply, reply
        messages.append({"role": "assistant", "content": "".join(f"word{n} " for n in range(300))})


def cassette(file: str) -> object:
    import vcr

    return vcr.use_cassette(file, record_mode="once", match_on=["method", "uri", "body"])


if __name__ == "__main__":
    with cassette(sys.argv[2]) if sys.argv[2:] else nullcontext():
        talk(int(sys.argv[1]))
