"""Recorded text on its way to a person. Wherever it goes, it stays text."""

import re

# Control characters but tab and newline, and those that reorder a line.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PRINTABLE_ASCII = b"\t\n" + bytes(range(0x20, 0x7F))
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~]|(?<![^\W_])_|_(?![^\W_])")


def printable(text: str) -> str:
    """Spells out the characters that a terminal would obey."""
    if text.isascii() and not text.encode().translate(None, _PRINTABLE_ASCII):
        return text  # as nearly all text is, and this is several times as fast as a search
    text = text.replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, width: int | None = None) -> str:
    """Returns text as one printable line, cut to `width` characters."""
    line = printable(" ".join(text[: width and width * 8].split()))
    return line if width is None or len(line) <= width else line[: width - 1] + "…"


def markdown_inline(text: str) -> str:
    """Returns text as one line in which Markdown finds no markup."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", one_line(text))


def markdown_block(text: str) -> str:
    """Returns a code block whose fence is longer than any inside it."""
    inner = re.findall("```+", text) if "`" in text else []
    fence = "`" * (max(map(len, inner), default=2) + 1)
    return f"{fence}\n{printable(text).rstrip()}\n{fence}"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """Writes a number with its noun, as `1 call` or `1,200 calls`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def seconds_in(duration: str) -> float:
    """Reads `90`, `90s`, `14m` or `1h30m`, or raises ValueError."""
    number = r"(\d+\.?\d*|\.\d+)"
    pattern = rf"(?:{number}h)?(?:{number}m(?:in)?)?(?:{number}s?)?"
    parts = re.fullmatch(pattern, duration.lower().replace(" ", ""))
    amounts = [float(part) for part in parts.groups("0")] if parts else [0, 0, 0]
    if not any(amounts):
        raise ValueError(f"{duration!r} is no length of time; write it as 90s, 14m or 1h30m")
    return amounts[0] * 3600 + amounts[1] * 60 + amounts[2]


def bytes_in(size: str) -> int:
    """Reads `512MB` or `16GB`, or raises ValueError."""
    found = re.fullmatch(r"(\d+\.?\d*) ?([mgt])(?:i?b)?", size.strip().lower())
    if not (found and float(found[1])):
        raise ValueError("write it as 512MB or 16GB")
    return int(float(found[1]) * {"m": 2**20, "g": 2**30, "t": 2**40}[found[2]])


def tokens(number: float) -> str:
    """Writes a number of tokens as `1,200`, `120k` or `1.20M`."""
    if number < 100_000:
        return f"{number:,.0f}"
    return f"{number / 1e3:.0f}k" if number < 999_500 else f"{number / 1e6:,.2f}M"


def dollars(amount: float) -> str:
    """Writes an amount as `$0.0105`, and never a small one as zero."""
    return "<$0.0001" if 0 < amount < 0.00005 else f"${amount:,.{4 if amount < 100 else 2}f}"
