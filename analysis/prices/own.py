"""A user's own prices, in dollars for a million tokens, from TOML or from a spreadsheet."""

import csv
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from reheard.common.errors import InputError
from reheard.common.limits import read_text
from reheard.common.toml import check_keys, read_toml

RATES = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
_KEYS = ("model", "provider", "since", *RATES)
_REMARKS = ("note", "notes", "remarks", "comment", "source")
"""Any other column is refused, since it may be a price under another name."""
_DAY_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


@dataclass(frozen=True, slots=True)
class OwnPrice:
    model: str
    provider: str | None
    since: date
    rates: Mapping[str, float]


def load_prices(file: Path) -> list[OwnPrice]:
    """Reads a price file. The latest come first, and among equals those that name a provider."""
    try:
        rows = list(_from_toml(file) if file.suffix.lower() == ".toml" else _from_csv(file))
    except (csv.Error, RecursionError) as error:
        raise InputError(f"{file} is no price list ({error}); give TOML or CSV") from error
    prices: dict[tuple[date, str, str], OwnPrice] = {}
    for where, row in rows:
        price = _price(file, where, row)
        if prices.setdefault((price.since, price.provider or "", price.model), price) != price:
            raise InputError(f"{file}, {where}: {price.model} has two prices; keep one")
    if not prices:
        raise InputError(f"{file} holds no price; it needs the columns model, input and output")
    return [prices[key] for key in sorted(prices, reverse=True)]


def _key(name: str) -> str:
    """Turns a heading such as `Cache read ($/M)` into `cache_read`."""
    return re.sub(r"[\s-]+", "_", re.sub(r"\(.*\)", "", name).strip().lower())


def _from_toml(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    def tables(names: tuple[str, ...], node: Any) -> Iterator[tuple[str, dict[str, Any]]]:
        if isinstance(node, list):
            for item in node:
                yield from tables(names, item)
        elif isinstance(node, dict) and all(isinstance(v, dict | list) for v in node.values()):
            for name, inner in node.items():
                is_heading = not names and name in ("models", "prices", "price")
                yield from tables(names if is_heading else (*names, name), inner)
        elif isinstance(node, dict):
            model = ".".join(names)  # as in [gpt-4.1], which TOML reads as two keys
            yield f"[{model}]", {"model": model} | {_key(name): it for name, it in node.items()}

    return tables((), read_toml(file))


def _from_csv(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    lines = read_text(file).split("\n")
    for start, line in enumerate(lines):  # a title may stand above the header
        for delimiter in ",;\t":
            header = [_key(name) for name in next(csv.reader([line], delimiter=delimiter), [])]
            if "model" in header and len(header) > 1:
                rows = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
                for number, cells in enumerate(rows, start + 2):
                    if any(map(str.strip, cells[len(header) :])):
                        raise InputError(f"{file}, line {number}: more cells than columns")
                    row = {
                        k: v.strip() for k, v in zip(header, cells, strict=False) if k and v.strip()
                    }
                    if row and not _is_comment(cells):
                        yield f"line {number}", row
                return


def _is_comment(cells: list[str]) -> bool:
    return cells[0].lstrip().startswith("#")


def _price(file: Path, where: str, row: dict[str, Any]) -> OwnPrice:
    check_keys(file, row, [*_KEYS, *_REMARKS])
    for needed in "model", "input", "output":
        if row.get(needed, "") == "":
            raise InputError(f"{file}, {where}: {needed} is missing")
    since = _day(row["since"], f"{file}, {where}") if "since" in row else date.min
    rates = {name: _dollars(row[name], f"{file}, {where}: {name}") for name in RATES if name in row}
    provider = str(row["provider"]).lower() if "provider" in row else None
    return OwnPrice(str(row["model"]).lower(), provider, since, rates)


def _day(value: object, where: str) -> date:
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"[T ]\d+:.*", "", str(value))))
    days = set()
    for format in _DAY_FORMATS:
        with suppress(ValueError):
            days.add(date(*time.strptime(words, format)[:3]))
    if len(days) != 1:
        raise InputError(f"{where}: {value} is not clearly one day; write since as 2026-03-31")
    return days.pop()


def _dollars(value: object, what: str) -> float:
    text = re.sub(r"(?i)[\s$]|usd", "", str(value))
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise InputError(f"{what} is {value}, which could be read in two ways; use a point")
    if not re.fullmatch(r"(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d{1,2})?", text):
        raise InputError(f"{what} is {value}, not dollars for a million tokens")
    return float(text.replace(",", "."))
