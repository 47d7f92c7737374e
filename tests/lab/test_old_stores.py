"""What a release stored opens, whole, in every later one. `make_store.py` wrote these stores."""

import json
import shutil
import tarfile

import pytest
from support import PROJECT, reheard, reheard_json

from reheard.traces import find_runs

PARSERS = "--parser", "project/agent.py:lenient", "--baseline", "project/agent.py:strict"
DOLLARS_A_RUN = 0.0105  # three calls to gpt-4o, each with 1,000 tokens in and 100 out


@pytest.fixture(params=["0.1.0"])
def runs(request, home):
    """Unpacks a store, with its task, suite and grid. Returns the runs' ids by their labels."""
    with tarfile.open(PROJECT / f"tests/fixtures/store-{request.param}.tar.xz") as packed:
        packed.extractall(filter="data")
    shutil.copytree("store", home, dirs_exist_ok=True)
    return {run.summary.labels.get("name", "imported"): run.id for run in find_runs()}


def test_its_runs_are_listed_priced_audited_and_exported(runs):
    listed = {row["run"]: (row["result"], row["cost_usd"]) for row in reheard_json("runs")}
    assert listed == {
        runs["in-place"]: ("fail", DOLLARS_A_RUN),
        runs["of-a-task"]: ("fail", DOLLARS_A_RUN),
        runs["rerun"]: ("pass", 0),
        runs["imported"]: (None, None),  # it is a log of the first, whose calls count once
    }
    (row,) = reheard_json("cost", runs["imported"])
    assert (row["calls"], row["cost_usd"]) == (3, DOLLARS_A_RUN)
    (finding,) = reheard_json("audit", runs["of-a-task"])
    assert (finding["round"], finding["kind"]) == (2, "dropped")
    entries = json.loads(reheard("export", runs["in-place"], "--to", "har").stdout)["log"][
        "entries"
    ]
    assert "return n // 2" in entries[2]["request"]["postData"]["text"]


@pytest.mark.slow
@pytest.mark.usefixtures("bubblewrap")
def test_its_snapshots_are_graded_again(runs):
    replayed = reheard_json("replay", runs["in-place"], runs["of-a-task"], *PARSERS, "--execute")
    claims = [(run["outcome"]["after"], run["outcome"]["evidence"]) for run in replayed["runs"]]
    assert claims == [("pass", "exact")] * 2
    fixed = "python3", "agent.py", "lenient", "fresh", "tags"
    assert "FAIL -> PASS, exact" in reheard("rerun", runs["in-place"], "--", *fixed).stderr


@pytest.mark.usefixtures("runs", "bubblewrap")
def test_its_grid_is_not_paid_for_again():
    rows = reheard_json("grid", "suite.toml", "--out", "grid")
    assert [(row["tool"], row["result"]) for row in rows] == [
        ("strict", "fail"),
        ("lenient", "pass"),
    ]
    assert len(find_runs("grid")) == 2


def test_a_run_is_deleted_with_its_setup_though_the_store_has_moved(runs, home):
    setups = len(list(home.glob("scenes/*.json")))
    reheard("delete", runs["in-place"])
    assert len(list(home.glob("scenes/*.json"))) == setups - 1
    reheard("export", runs["of-a-task"], "--to", "bundle", "-o", "whole.zip")
