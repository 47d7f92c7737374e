"""Puts dollars on a call. docs/costs.md gives the rules."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, time
from functools import lru_cache
from typing import Literal, NamedTuple

from reheard.analysis.prices.own import OwnPrice
from reheard.analysis.prices.rates import Offer, PriceList, Rates
from reheard.traces.providers import FREE_MODEL_PATTERN
from reheard.traces.schema.call import CallStats, Tokens, Usage

type PricedBy = Literal[
    "replayed", "provider", "not billed", "free", "in part", "yours", "list", "maker's list"
]
type _Charge = tuple[float | None, PriceList | None, bool]
"""Dollars, the list that gave them, and whether they cover all that was billed."""

# The lists leave this out. OpenAI charges it for models released since 5 March 2026, and Vertex for
# Claude from 4.5 on.
_REGIONAL_UPLIFT = 0.1
_REGIONAL_HOSTS_AND_MODELS = (
    (r"https://\w+\.api\.openai\.com", r"gpt-(?:5\.[4-9]|[6-9])"),
    (
        r"https://(?:[\w-]+-aiplatform|aiplatform\.\w+\.rep)\.googleapis\.com",
        r"claude-[a-z]+-(?:4[-.][5-9]\b|[5-9]\b)",
    ),
)
_GLOBAL_PROFILE = re.compile(r"(?:^|/)(global\.anthropic\..*)")
_PRICE_LIST_URL = re.compile(r"[^/]*//(?:[^/?]*/?){1,7}")  # enough to tell price lists apart
_NO_EXTRAS = Usage()


class _Tariff(NamedTuple):
    rates: Sequence[Rates]
    is_regional: bool


class Pricer:
    """Prices calls, at a user's own prices or else those of the lists."""

    def __init__(self, own: Sequence[OwnPrice] = ()) -> None:
        self._own = own
        self._tariff = lru_cache(4096)(self._look_up)

    def __reduce__(self) -> tuple[object, ...]:
        return Pricer, (self._own,)  # without the cache

    def price(self, call: CallStats) -> tuple[float | None, PricedBy | None]:
        """Returns a call's dollars and the rule that gave them. None: they are unknown."""
        usage = call.usage
        if call.source == "replayed":
            return 0.0, "replayed"
        if usage and usage.cost_usd is not None:
            return usage.cost_usd, "provider"
        if call.was_refused:
            return None, "not billed"
        asked = None if call.source == "bridged" else call.requested_model
        model, is_free = _priced_model(call.model, asked)
        dollars, price_list, is_whole = None, None, True
        if usage and model is not None:
            try:
                dollars, price_list, is_whole = self._by_the_list(call, usage, model)
            except OverflowError:  # a time at either end of the calendar has no price
                dollars = None
        if is_free and price_list != "yours":
            return 0.0, "free"
        if dollars is None:
            return None, None
        return dollars, price_list if is_whole else "in part"

    def _by_the_list(self, call: CallStats, usage: Usage, model: str) -> _Charge:
        """Prices all of a call's passes. One without a price leaves the call without one."""
        at = call.started or datetime.combine(datetime.now(UTC), time(12), UTC)  # not off-peak
        if at.tzinfo is not UTC:
            at = at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)
        if not usage.passes:
            return self._pass(call, usage, usage, model, at, is_first=True)
        charges = [
            self._pass(call, usage, one, one.model or model, at, is_first=number == 0)
            for number, one in enumerate(usage.passes)
        ]
        amounts, lists, wholes = zip(*charges, strict=True)
        price_list = next(filter(None, lists), None)
        if None in amounts:
            return None, price_list, False
        owed = (it for it, one in zip(amounts, usage.passes, strict=True) if not one.waived)
        return sum(owed, 0.0), price_list, all(wholes)

    def _pass(
        self,
        call: CallStats,
        usage: Usage,
        tokens: Tokens,
        model: str,
        at: datetime,
        is_first: bool,
    ) -> _Charge:
        """Prices one pass. What is counted by the call goes on its first."""
        each, is_regional = self._tariff(
            call.provider, call.url, model, usage.service_tier, usage.speed, at.date()
        )
        rates = _fitting(each, at, tokens.prompt)
        if rates is None:
            return None, None, False
        is_listed = rates.price_list != "yours"
        if is_listed and usage.cache_write_12h:  # the lists have no such rate
            return None, None, False
        extras = usage if is_first else _NO_EXTRAS
        lacks_a_rate = (extras.web_searches and rates.web_searches is None) or (
            extras.file_searches and rates.file_searches is None
        )
        has_uplift = is_listed and (is_regional or usage.region == "us")
        dollars = _dollars(tokens, extras, int(is_first), rates, has_uplift)
        return dollars, rates.price_list, not (lacks_a_rate or usage.unmetered)

    def _look_up(
        self,
        provider: str | None,
        url: str | None,
        model: str,
        service_tier: str | None,
        speed: str | None,
        day: date,
    ) -> _Tariff:
        from reheard.analysis.prices.listed import rates_of  # the price list is slow to load

        url = found[0] if (found := _PRICE_LIST_URL.match(url or "")) else None
        is_regional = any(
            re.match(host, url or "") and re.match(models, model)
            for host, models in _REGIONAL_HOSTS_AND_MODELS
        )
        offer = Offer(provider, url, model, service_tier, speed, day)
        return _Tariff(rates_of(offer, self._own), is_regional)


@lru_cache(1024)
def _priced_model(served: str | None, asked: str | None) -> tuple[str | None, bool]:
    """Returns the name to look up, and whether either name says that the model is free."""
    is_free = any(name and re.search(FREE_MODEL_PATTERN, name) for name in (served, asked))
    # Bedrock's price follows the inference profile that was asked for, which no reply names.
    if served is not None and (profile := _GLOBAL_PROFILE.search(asked or "")):
        return profile[1], is_free
    return served, is_free


def _fitting(each: Sequence[Rates], at: datetime, prompt: int) -> Rates | None:
    for rates in each:
        if rates.above < prompt <= rates.up_to and rates.since <= at < rates.until:
            return rates
    return None


def _dollars(tokens: Tokens, extras: Usage, requests: int, rates: Rates, has_uplift: bool) -> float:
    plain_output = tokens.output - extras.output_audio - extras.output_image - extras.reasoning
    web = extras.web_searches * (rates.web_searches or 0.0)
    files = extras.file_searches * (rates.file_searches or 0.0)
    dollars = (
        (tokens.input - extras.input_audio) * rates.input
        + plain_output * rates.output
        + tokens.cache_read * rates.cache_read
        + (tokens.cache_write - tokens.cache_write_1h) * rates.cache_write
        + tokens.cache_write_1h * rates.cache_write_1h
        + extras.input_audio * rates.input_audio
        + extras.output_audio * rates.output_audio
        + extras.output_image * rates.output_image
        + extras.reasoning * rates.reasoning
        + web
        + files
        + requests * rates.requests
    )
    if has_uplift:  # on tokens alone
        dollars += (dollars - (web + files)) * _REGIONAL_UPLIFT
    return dollars
