"""Faults are one line, unless a traceback is asked for."""

import subprocess
import sys

import pytest
from support import REHEARD, reheard, write

# `record`, with a fault planted in the proxy.
FAULTY = """
from reheard.cli.main import main
from reheard.proxy.mitm import engine
engine.{} = lambda *_: 1 / 0
main()
"""


def stderr_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stderr


@pytest.mark.parametrize(
    ("command", "has_traceback"),
    [
        ([REHEARD, "cost", "nothing"], False),
        ([REHEARD, "--debug", "cost", "nothing"], True),
        ([REHEARD, "cost", "nothing", "--debug"], True),
        (["env", "REHEARD_DEBUG=1", REHEARD, "cost", "nothing"], True),
        (["env", "REHEARD_DEBUG=0", REHEARD, "cost", "nothing"], False),
    ],
)
def test_an_error_that_ends_a_command(command, has_traceback):
    said = stderr_of(*command)
    assert ("Traceback" in said) is has_traceback
    assert said.splitlines()[-1].startswith("reheard: no such run")


@pytest.mark.parametrize("switch", [[], ["--debug"]])
@pytest.mark.parametrize("place", ["ProxyState.route", "_Hooks.tls_failed_client"])
def test_a_fault_that_the_proxy_survives(switch, place):
    faulty = write("faulty.py", FAULTY.format(place))
    plain = 'curl -s --max-time 2 "$HTTPS_PROXY"'
    distrusting = 'env -i curl -s --max-time 2 -x "$HTTPS_PROXY" "https://${HTTPS_PROXY#http://}"'
    tool = "sh", "-c", f"{plain}; {distrusting}"
    said = stderr_of(sys.executable, faulty, "record", *switch, "--", *tool)
    assert "ZeroDivisionError" in said
    assert ("faulty.py" in said) is bool(switch)


def test_a_full_store_is_named(monkeypatch):
    script = (
        'mkdir disk; mount -t tmpfs -o size=64k none disk; cat /dev/zero >disk/filler 2>&-; "$@"'
    )
    on_a_full_disk = ["unshare", "--mount", "--map-root-user", "sh", "-c", script, "sh"]
    monkeypatch.setenv("REHEARD_HOME", "disk")
    said = reheard("record", "--", "true", prefix=on_a_full_disk, code=2).stderr
    assert "disk is full; free some space" in said
    assert "REHEARD_HOME" in said
