"""A user's own prices, from TOML or from a spreadsheet."""

import csv
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from reheard.common.errors import InputError
from reheard.common.limits import read_text
from reheard.common.toml import check_keys, read_toml

RATES = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
_KEYS = ("model", "provider", "since", *RATES)
_REMARKS = ("note", "notes", "remarks", "comment", "source")
"""Any other column is refused, since it may be a price under another name."""
_RATE_HEADING = re.compile(r"(cache write 1h|cache write|cache read|input|output)\b(.*)")
_SCALES = {"": 1e6, "1": 1e6} | dict.fromkeys(("k", "1k", "1000", "thousand", "1thousand"), 1e3)
_SCALES |= dict.fromkeys(("m", "1m", "1000000", "million", "1million", "mio", "1mio"), 1)
_UNIT_IN_TITLE = re.compile(
    r"(?:\bper |/ ?)(?:(?:[\d,]+ ?)?(?:k|m|thousand|million|billion)? ?tok(?:ens?)?|1 ?[km]|"
    r"thousand|million|1,?000(?:,?000)?)\b"
)
_OTHER_CURRENCY = re.compile(r"[€£¥]|\b(?:EUR|GBP|CNY|RMB|JPY|cents)\b")
_DAY_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


@dataclass(frozen=True, slots=True)
class OwnPrice:
    model: str
    provider: str | None
    since: date
    rates: Mapping[str, float]
    """In dollars for a million tokens."""


class _Row(NamedTuple):
    where: str
    cells: dict[str, Any]
    scales: dict[str, float]


def usual_prices() -> list[OwnPrice]:
    """Reads the price file that `$REHEARD_PRICES` names, if it names one."""
    if not (name := os.environ.get("REHEARD_PRICES")):
        return []
    if not (file := Path(name).expanduser()).is_file():
        raise InputError(f"$REHEARD_PRICES names {name}, which is no file; correct or unset it")
    return load_prices(file)


def load_prices(file: Path) -> list[OwnPrice]:
    """Reads a price file. The latest come first, and among equals those that name a provider."""
    try:
        rows = list(_from_toml(file) if file.suffix.lower() == ".toml" else _from_csv(file))
    except (csv.Error, RecursionError) as error:
        raise InputError(f"{file} is no price list ({error}); give TOML or CSV") from error
    prices: dict[tuple[date, str, str], OwnPrice] = {}
    for where, row, scales in rows:
        price = _price(file, where, row, scales)
        if prices.setdefault((price.since, price.provider or "", price.model), price) != price:
            raise InputError(f"{file}, {where}: {price.model} has two prices; keep one")
    if not prices:
        raise InputError(f"{file} holds no price; it needs the columns model, input and output")
    return [prices[key] for key in sorted(prices, reverse=True)]


def _key(heading: str) -> str:
    """Turns a heading such as `Cache read ($/M)` or `input_per_1k` into the name of its rate."""
    return _split(heading)[0]


def _split(heading: str) -> tuple[str, str]:
    """Returns a heading's key, and what it says of the unit."""
    words = re.sub(r"[\s_-]+", " ", heading.strip().lower())
    if rate := _RATE_HEADING.fullmatch(words):
        return rate[1].replace(" ", "_"), rate[2]
    return re.sub(r" ?\(.*\)", "", words).replace(" ", "_"), ""


def _scale(unit: str, what: str) -> float | None:
    """Returns what turns a price in this unit into one for a million tokens. None: it is unsaid."""
    words = re.sub(r"[()\[\]:]|us ?\$|\$|\b(?:usd|(?:us )?dollars?|prices?|costs?|in)\b", " ", unit)
    words = re.sub(r"[\s,]", "", re.sub(r"\b(?:per|for|a|one)\b", "/", words))
    if words in ("", "tokens"):
        return None
    size = re.fullmatch(r"(?:tokens)?/*(.*?)(?:tok(?:ens?)?)?", words)
    if size is None or size[1] not in _SCALES or words == "/":
        raise InputError(f"{what} has no clear unit; write it as ($/1M tokens) or ($/1K tokens)")
    return _SCALES[size[1]]


def _scales(headings: list[str], title: str, where: str) -> dict[str, float]:
    """Returns the scale of each rate. One whose heading is silent has that of the title."""
    units = {key: (unit, it) for it in headings for key, unit in [_split(it)] if key in RATES}
    if len(units) < sum(_key(heading) in RATES for heading in headings):
        raise InputError(f"{where}: two columns give the same price; keep one")
    scales = {key: _scale(unit, f"{where}: {it.strip()}") for key, (unit, it) in units.items()}
    stated = _UNIT_IN_TITLE.search(title.lower())
    usual = _scale(stated[0], f"{where}: the title") if stated else None
    if None in scales.values() and usual is None and set(scales.values()) - {None, 1}:
        raise InputError(f"{where}: only some prices have a unit; give each the same heading")
    if None in scales.values() and _OTHER_CURRENCY.search(title):
        raise InputError(f"{where}: the title names another currency; give prices in US dollars")
    return {key: scale or usual or 1 for key, scale in scales.items()}


def _from_toml(file: Path) -> Iterator[_Row]:
    def tables(names: tuple[str, ...], node: Any) -> Iterator[_Row]:
        if isinstance(node, list):
            for item in node:
                yield from tables(names, item)
        elif isinstance(node, dict) and all(isinstance(v, dict | list) for v in node.values()):
            for name, inner in node.items():
                is_heading = not names and name in ("models", "prices", "price")
                yield from tables(names if is_heading else (*names, name), inner)
        elif isinstance(node, dict):
            model = ".".join(names)  # as in [gpt-4.1], which TOML reads as two keys
            cells = {"model": model} | {_key(name): it for name, it in node.items()}
            yield _Row(f"[{model}]", cells, _scales(list(node), "", f"{file}, [{model}]"))

    return tables((), read_toml(file))


def _from_csv(file: Path) -> Iterator[_Row]:
    lines = read_text(file).split("\n")
    for start, line in enumerate(lines):  # a title may stand above the header
        for delimiter in ",;\t":
            headings = next(csv.reader([line], delimiter=delimiter), [])
            header = list(map(_key, headings))
            if "model" in header and len(header) > 1:
                scales = _scales(headings, "\n".join(lines[:start]), str(file))
                rows = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
                for number, cells in enumerate(rows, start + 2):
                    if any(map(str.strip, cells[len(header) :])):
                        raise InputError(f"{file}, line {number}: more cells than columns")
                    row = {
                        k: v.strip() for k, v in zip(header, cells, strict=False) if k and v.strip()
                    }
                    if row and not _is_comment(cells):
                        yield _Row(f"line {number}", row, scales)
                return


def _is_comment(cells: list[str]) -> bool:
    return cells[0].lstrip().startswith("#")


def _price(file: Path, where: str, row: dict[str, Any], scales: Mapping[str, float]) -> OwnPrice:
    check_keys(file, row, [*_KEYS, *_REMARKS])
    for needed in "model", "input", "output":
        if row.get(needed, "") == "":
            raise InputError(f"{file}, {where}: {needed} is missing")
    since = _day(row["since"], f"{file}, {where}") if "since" in row else date.min
    rates = {
        name: round(_dollars(row[name], f"{file}, {where}: {name}") * scales[name], 12)
        for name in RATES
        if name in row
    }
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
        raise InputError(f"{what} is {value}, not an amount of dollars")
    return float(text.replace(",", "."))
