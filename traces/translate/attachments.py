"""Images and documents. In the neutral form each is an `image` part, whose URL says what it is."""

import base64
import io
import logging
from functools import lru_cache

from reheard.traces.schema.messages import Part
from reheard.traces.translate.base import Notes

log = logging.getLogger(__name__)

PDF = "application/pdf"
NO_IMAGE = "image/;"
"""Put before another media type, it gets a file through a wire's reader that takes only images."""

_MOST_PAGES = 100
_MOST_CHARACTERS = 200_000


def data_url(media_type: object, data: object) -> str:
    return f"data:{media_type};base64,{data}"


def media_type_of(url: str) -> str:
    """Returns what a data URL holds. A link is taken for an image, and an id for nothing."""
    if url.startswith("data:"):
        return url[5:100].removeprefix(NO_IMAGE).partition(",")[0].partition(";")[0]
    return "image/*" if url.startswith("http") else ""


def data_of(url: str) -> str:
    """Returns the base64 of a data URL."""
    return url.partition(",")[2]


def nearest(part: Part, notes: Notes, *, takes_images: bool, takes_pdfs: bool) -> Part:
    """Returns the attachment if the upstream takes it, and otherwise its text or a word of it."""
    url = part.opaque or ""
    kind = media_type_of(url)
    if kind.startswith("image/") and takes_images:
        return part
    if kind == PDF and takes_pdfs:
        return Part("image", opaque=data_url(PDF, data_of(url)))
    if kind == PDF and (text := _text_of_pdf(url)):
        notes.add("a PDF was sent as its text")
        return Part("text", f"[The text of a PDF, without its pictures:]\n{text}")
    if kind.startswith("text/") and (text := _decoded(url).decode(errors="replace")):
        return Part("text", text)
    return left_out(f"a file of the type {kind}" if kind else "an uploaded file", notes)


def left_out(what: str, notes: Notes) -> Part:
    """Returns a note to the model, to stand where something was."""
    notes.add(f"{what} was replaced by a note")
    return Part("text", f"[Here was {what}, which you cannot be shown.]")


def _decoded(url: str) -> bytes:
    try:
        return base64.urlsafe_b64decode(data_of(url) + "==")
    except ValueError:
        return b""


@lru_cache(maxsize=16)  # it comes again with each later request
def _text_of_pdf(url: str) -> str:
    from pypdf import PdfReader

    texts: list[str] = []
    try:
        for page in PdfReader(io.BytesIO(_decoded(url))).pages:
            if len(texts) == _MOST_PAGES or sum(map(len, texts)) > _MOST_CHARACTERS:
                texts.append(f"[The pages after page {len(texts)} are left out.]")
                break
            texts.append(page.extract_text())
    except Exception:  # a damaged file fails in any number of ways
        log.debug("a PDF could not be read", exc_info=True)
        return ""
    return "\n\n".join(texts).strip()
