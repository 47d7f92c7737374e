"""`--max-repeats`, with the real proxy and a scripted model."""

import sys

import pytest
from support import reheard, write

AGENT = """
    import json, os, sys, urllib.error, urllib.request

    messages = [{"role": "user", "content": "Fix it."}]
    for round in range(12):
        body = json.dumps({"model": "gpt-4o", "messages": messages}).encode()
        request = urllib.request.Request(
            os.environ["OPENAI_BASE_URL"] + "/chat/completions",
            body,
            {"content-type": "application/json"},
        )
        try:
            reply = json.load(urllib.request.urlopen(request))["choices"][0]["message"]
        except urllib.error.HTTPError as error:
            sys.exit(error.read().decode())
        messages += [reply, {"role": "user", "content": sys.argv[1].format(round=round)}]
"""
MAKE, CLEAN = "```sh\nmake\n```", "```sh\nmake clean\n```"


@pytest.mark.parametrize(
    ("replies", "output", "calls"),
    [([MAKE], "no rule", 4), ([MAKE, CLEAN] * 6, "no rule", 8), ([MAKE], "{round} left", 12)],
)
def test_only_a_run_that_makes_no_progress_is_ended(provider, replies, output, calls):
    provider.script(replies)
    agent = [sys.executable, write("agent.py", AGENT), output]
    options = ["--out", "run", "--upstream", provider.url, "--max-repeats", "3"]
    is_ended = calls < 12
    said = reheard("record", *options, "--", *agent, code=int(is_ended)).stderr
    assert (len(provider.seen), "the run is in a loop" in said) == (calls, is_ended)
