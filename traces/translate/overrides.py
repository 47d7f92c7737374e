"""Sets a request's model and effort, in each wire's own terms."""

import re
from typing import Any
from urllib.parse import quote

from reheard.common.jsonutil import Object
from reheard.traces.translate.base import UntranslatableError

_MODEL_IN_PATH = re.compile(r"(?<=/models/)[^/:]+(?=:)|(?<=/model/).+(?=/)|(?<=/deployments/)[^/]+")
_EFFORT_FIELDS = {
    "chat": "reasoning_effort",
    "responses": "reasoning.effort",
    "anthropic": "output_config.effort",
    "gemini": "generationConfig.thinkingConfig.thinkingLevel",
    "ollama": "think",
}


def pin_model(body: Object, path: str, model: str) -> str:
    """Changes `body`, and returns the path."""
    path, in_path = _MODEL_IN_PATH.subn(quote(model, safe="@"), path, count=1)
    if "model" in body or not in_path:
        body["model"] = model
    return path


def pin_effort(body: Object, wire: str, effort: str) -> None:
    if wire not in _EFFORT_FIELDS:
        raise UntranslatableError(f"an effort on the {wire} wire; use --set")
    if wire == "gemini":
        if "generation_config" in body:
            body["generationConfig"] = body.pop("generation_config")
        set_field(body, "generationConfig.thinkingConfig.thinkingBudget", None)  # not both
    set_field(body, _EFFORT_FIELDS[wire], effort)


def set_field(body: Object, dotted: str, value: Any) -> None:
    """None removes the field."""
    *parents, name = dotted.split(".")
    for parent in parents:
        if not isinstance(body.get(parent), dict):
            body[parent] = {}
        body = body[parent]
    body[name] = value
    if value is None:
        del body[name]
