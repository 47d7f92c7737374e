"""What a token costs, and what that depends on."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal

from msgspec import Struct

type PriceList = Literal["yours", "list", "maker's list"]


@dataclass(frozen=True, slots=True)
class Offer:
    """Everything but tokens that a price depends on."""

    provider: str | None
    url: str | None
    model: str
    service_tier: str | None
    speed: str | None
    day: date


class Rates(Struct, frozen=True):
    """Dollars a unit, from `since` to before `until`, for prompts from `above` to `up_to`."""

    price_list: PriceList
    since: datetime
    until: datetime
    above: int
    up_to: int
    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    input_audio: float
    output_audio: float
    output_image: float
    reasoning: float
    web_searches: float | None
    file_searches: float | None
    requests: float
