"""Dated list prices, from the data of genai-prices."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from itertools import chain, pairwise
from typing import Any

from genai_prices import types
from genai_prices.data import providers

from reheard.analysis.prices.own import OwnPrice
from reheard.analysis.prices.rates import Offer, PriceList, Rates
from reheard.traces.providers import PROVIDERS

UNITS = {
    # Our name: its name in the data, and the unit whose rate applies where it has none.
    "input": ("input_mtok", None),
    "output": ("output_mtok", None),
    "cache_read": ("cache_read_mtok", "input"),
    "cache_write": ("cache_write_mtok", "input"),
    "cache_write_1h": ("cache_write_1h_mtok", "cache_write"),
    "input_audio": ("input_audio_mtok", "input"),
    "output_audio": ("output_audio_mtok", "output"),
    "output_image": ("output_image_mtok", "output"),
    "reasoning": ("output_reasoning_mtok", "output"),
    "web_searches": ("web_searches_kcount", None),
    "file_searches": ("storage_searches_kcount", None),
    "requests": ("requests_kcount", None),
}
_STANDARD_TIERS = (None, "auto", "default", "standard", "on_demand")
_WORD = re.compile(r"[a-z]+|\d+")
# What a model's name may carry without being another model: a date, a revision, a vendor.
_DECORATION = re.compile(
    r"[-@_]20\d\d-?\d\d-?\d\d|-\d\d-(?:\d\d|20\d\d)\b|-\d{3,4}\b|-v\d(?::\d)?$|^.*/"
    r"|[-@:](?:latest|preview|exp|beta|default|customtools)\b|^(?:[a-z]+\.)+(?=[a-z])"
)
_NO_LIMIT = 2**62
_FIRST_GPT_4O = date(2024, 5, 13), date(2024, 10, 2)
"""While the bare name meant the first snapshot, at twice the price. The data has no such dates."""


def rates_of(offer: Offer, own: Sequence[OwnPrice] = ()) -> list[Rates]:
    """Returns the rates for each time of day and size of prompt, or none if they are unknown."""
    if price := _own_price(offer, own):
        since = datetime.combine(offer.day, time(), UTC)
        given = dict.fromkeys(UNITS) | {unit: Decimal(str(it)) for unit, it in price.rates.items()}
        return [Rates("yours", since, since + timedelta(days=1), -1, _NO_LIMIT, **_rates(given, 0))]
    return list(_list_rates(offer))


def _list_rates(offer: Offer) -> Iterator[Rates]:
    name = offer.model.lower()
    if name == "gpt-4o" and _FIRST_GPT_4O[0] <= offer.day < _FIRST_GPT_4O[1]:
        name = "gpt-4o-2024-05-13"
    found = _find(offer.provider, offer.url, name)
    if found is None:
        return
    provider, model, is_own_list = found
    price_list: PriceList = "list" if is_own_list else "maker's list"
    for since, until in pairwise(_changes_of_price(model, offer.day)):
        if (context := _context(offer, provider, model, since)) is None:
            continue
        prices = model.get_prices(since, context)
        given = {unit: getattr(prices, name) for unit, (name, _) in UNITS.items()}
        if given["input"] is None and prices != types.ModelPrice():
            continue  # priced by the hour or the page
        tiered = [price for price in given.values() if isinstance(price, types.TieredPrices)]
        steps = sorted({tier.start for price in tiered for tier in price.tiers})
        for above, up_to in pairwise([-1, *steps, _NO_LIMIT]):
            yield Rates(price_list, since, until, above, up_to, **_rates(given, up_to))


def _own_price(offer: Offer, own: Sequence[OwnPrice]) -> OwnPrice | None:
    """Finds the first price that applies. One for the model's exact name comes before any other."""
    name = offer.model.lower()
    valid = [it for it in own if it.provider in (None, offer.provider) and it.since <= offer.day]
    named = (it for one in (name, _DECORATION.sub("", name)) for it in valid if it.model == one)
    return next(named, None)


def _rates(given: Mapping[str, Decimal | types.TieredPrices | None], prompt: int) -> dict[str, Any]:
    rates: dict[str, float | None] = {}
    for unit, (name, fallback) in UNITS.items():
        price = given[unit]
        if isinstance(price, types.TieredPrices):
            price = [price.base, *(tier.price for tier in price.tiers if prompt > tier.start)][-1]
        if price is None and unit.endswith("_searches"):
            rates[unit] = None
        elif price is None:
            rates[unit] = rates[fallback] if fallback else 0.0
        else:
            rates[unit] = float(price / (10**6 if name.endswith("mtok") else 10**3))
    return rates


@cache
def _find(
    provider_name: str | None, url: str | None, name: str
) -> tuple[types.Provider, types.ModelInfo, bool] | None:
    """Finds the price list, the model on it, and whether that list is the host's own."""
    provider = next((p for p in providers if url and re.match(p.api_pattern, url)), None)
    provider = provider or next((p for p in providers if p.id == provider_name), None)
    is_own_list = provider is not None
    host = PROVIDERS.get(provider_name or "")
    if provider is None and (host is None or host.resells or not host.hosts):
        # A gateway, or a log that names no host: the list of the model's maker is all there is.
        vendor, _, bare = name.rpartition("/")
        provider, name = _vendor(vendor), bare
        makers = (p for p in providers if p.model_match and p.model_match.is_match(bare))
        provider = provider or next(makers, None)
    if provider is None:
        return None
    model = provider.find_model(name.removeprefix("models/"), all_providers=providers)
    return (provider, model, is_own_list) if model and _is_same_model(name, model) else None


def _vendor(name: str) -> types.Provider | None:
    """Finds the provider that a model's prefix names, such as `anthropic` or `vertex_ai`."""
    if not name:
        return None
    exact = (p for p in providers if p.id == name)
    aliased = (p for p in providers if p.provider_match and p.provider_match.is_match(name))
    return next(chain(exact, aliased), None)


def _is_same_model(name: str, model: types.ModelInfo) -> bool:
    """Checks a match, since the data matches by prefix and would give a new model an old price."""
    known = [model.id.lower(), *_spellings(model.match)]
    words = _WORD.findall(_DECORATION.sub("", name))
    return (
        name in known
        or _matches_whole(model.match, name)
        or any(sorted(words) == sorted(_WORD.findall(_DECORATION.sub("", one))) for one in known)
    )


def _clauses(logic: types.MatchLogic) -> Iterator[types.MatchLogic]:
    if isinstance(logic, types.ClauseOr | types.ClauseAnd):
        for clause in logic.or_ if isinstance(logic, types.ClauseOr) else logic.and_:
            yield from _clauses(clause)
    else:
        yield logic


def _spellings(logic: types.MatchLogic) -> list[str]:
    """Returns the literal names, and parts of names, that a rule matches."""
    spellings = []
    for clause in _clauses(logic):
        match clause:
            case (
                types.ClauseEquals(equals=text)
                | types.ClauseStartsWith(starts_with=text)
                | types.ClauseEndsWith(ends_with=text)
                | types.ClauseContains(contains=text)
            ):
                spellings.append(text.lower())
    return spellings


def _matches_whole(logic: types.MatchLogic, name: str) -> bool:
    patterns = (c.regex for c in _clauses(logic) if isinstance(c, types.ClauseRegex))
    return any(
        re.fullmatch(p, name) or re.fullmatch(p, _DECORATION.sub("", name)) for p in patterns
    )


def _context(
    offer: Offer, provider: types.Provider, model: types.ModelInfo, when: datetime
) -> dict[str, str] | None:
    """Returns what selects a variant of the price, or None for a tier with no price then."""
    context = {}
    if offer.service_tier == "batch":
        context["processing"] = "batch"
    elif offer.service_tier not in _STANDARD_TIERS:
        context["service_tier"] = str(offer.service_tier)
    if offer.speed not in (None, "standard"):
        context["speed"] = str(offer.speed)
    is_own_model = any(model is own for own in provider.models)
    variants = (model.price_variants or []) if is_own_model else []
    active = (one for one in variants if one.constraint is None or one.constraint.active(when))
    listed = {condition for variant in active for condition in variant.when.items()}
    if not listed.issuperset(context.items()):
        return None
    if offer.service_tier == "default" and ("service_tier", "default") in listed:
        context["service_tier"] = "default"
    return context


def _changes_of_price(model: types.ModelInfo, day: date) -> list[datetime]:
    """Returns the day's start and end, and each hour at which off-peak prices begin or end."""
    midnight = datetime.combine(day, time(), UTC)
    moments = {midnight, midnight + timedelta(days=1)}
    conditional = model.prices if isinstance(model.prices, list) else []
    for constraint in (price.constraint for price in [*conditional, *(model.price_variants or ())]):
        if isinstance(constraint, types.TimeOfDateConstraint):
            for clock in constraint.start_time, constraint.end_time:
                in_utc = datetime.combine(day, clock, clock.tzinfo or UTC).astimezone(UTC)
                moments.add(datetime.combine(day, in_utc.timetz()))
    return sorted(moments)
