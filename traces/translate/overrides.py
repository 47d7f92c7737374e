"""Sets a request's model and effort, in its wire's own terms."""

import re
from urllib.parse import quote

from reheard.common.jsonutil import Object
from reheard.traces.translate.base import UntranslatableError
from reheard.traces.wires import Wire


def pin_model(wire: Wire, body: Object, path: str, model: str) -> str:
    """Names `model` wherever the request names one. Changes `body`, and returns the new path."""
    in_path = 0
    if wire.model_in_path:
        path, in_path = re.subn(wire.model_in_path, quote(model, safe="@"), path, count=1)
    if "model" in body or not in_path:
        body["model"] = model
    return path


def pin_effort(wire: Wire, body: Object, effort: str) -> None:
    """Sets the reasoning effort in `body`, or raises UntranslatableError."""
    if wire.set_effort is None:
        raise UntranslatableError(f"an effort on the {wire.name} wire; use --set")
    wire.set_effort(body, effort)
