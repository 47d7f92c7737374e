"""Inputs that once broke a fuzz target, and a few seeded ones that keep the targets working."""

import json

import fuzz_targets
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import refusal, write

from reheard.replay import Code, parse


@pytest.mark.parametrize("blank", ["\x0c", "\x1c", "\xa0", "\u2028"])
def test_an_unclosed_fence_after_odd_white_space(blank):
    assert parse(f"{blank}```sh\nls") == [Code("sh", "ls")]


def test_a_log_whose_base_url_is_no_url_is_named():
    info = {"mini_version": "1", "config": {"model": {"model_kwargs": {"api_base": "http://["}}}}
    assert "log.json is damaged" in refusal("import", write("log.json", json.dumps({"info": info})))


@pytest.mark.parametrize("target", ["wires", "dialects", "importers"])
@given(data=st.binary(max_size=200))
def test_any_bytes(target, data):
    getattr(fuzz_targets, target)(data)
