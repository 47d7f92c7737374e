"""The front end as one HTML page, with its modules and styles inside."""

import secrets
from base64 import b64encode
from pathlib import Path
from string import Template

from reheard.common.jsonutil import dumps

_STATIC = Path(__file__).with_name("static")


def page(*, token: str | None = None) -> str:
    """Returns the page up to the end of its body, where a report adds its data.

    With a `token`, the page asks the server that it came from. Without, it can reach nothing.
    """
    modules = {file.stem: _as_address(file) for file in sorted(_STATIC.glob("*.js"))}
    return Template((_STATIC / "page.html").read_text(encoding="utf-8")).substitute(
        nonce=secrets.token_urlsafe(16),
        connect="'self'" if token else "'none'",
        token=token or "",
        style=(_STATIC / "style.css").read_text(encoding="utf-8"),
        import_map=dumps({"imports": modules}),
    )


def _as_address(module: Path) -> str:
    source = module.read_bytes() + f"//# sourceURL={module.name}".encode()
    return f"data:text/javascript;base64,{b64encode(source).decode()}"
