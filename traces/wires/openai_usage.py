"""Token counts on OpenAI's two wires, as the many hosts that speak them report them."""

from reheard.common.jsonutil import Object, as_count, as_number, as_object, as_text
from reheard.traces.schema.call import Usage

_TICKS_PER_DOLLAR = 10**10  # xAI's unit


def read_usage(usage: Object, service_tier: str | None, web_searches: int = 0) -> Usage | None:
    prompt_name, output_name = (
        ("prompt_tokens", "completion_tokens")
        if "prompt_tokens" in usage
        else ("input_tokens", "output_tokens")
    )
    if as_number(usage.get(prompt_name)) is None:
        return None
    prompt, output = as_count(usage[prompt_name]), as_count(usage.get(output_name))
    prompt_details = as_object(usage.get(f"{prompt_name}_details"))
    output_details = as_object(usage.get(f"{output_name}_details"))
    cache_read = as_count(
        prompt_details.get("cached_tokens")
        or usage.get("prompt_cache_hit_tokens")
        or usage.get("num_cached_tokens")
        or usage.get("cached_tokens")
        or usage.get("cache_read_input_tokens")
    )
    cache_write = as_count(
        prompt_details.get("cache_write_tokens")
        or prompt_details.get("cache_creation_tokens")
        or usage.get("cache_creation_input_tokens")
    )
    cached = cache_read + cache_write
    uncounted = as_count(usage.get("total_tokens")) - prompt - output
    input_audio = as_count(prompt_details.get("audio_tokens"))
    if uncounted in (cached, input_audio):  # this host's prompt count leaves them out
        prompt += uncounted
    elif uncounted > 0:  # this host's output count leaves reasoning out
        output += uncounted
    written = as_object(usage.get("cache_creation"))
    lifetimes = as_object(prompt_details.get("cache_write_tokens_details"))
    return Usage(
        input=max(prompt - cached, 0),
        cache_read=cache_read,
        cache_write=cache_write,
        output=output,
        cache_write_1h=min(as_count(written.get("ephemeral_1h_input_tokens")), cache_write),
        cache_write_12h=as_count(lifetimes.get("ttl_12h_tokens")),
        reasoning=as_count(output_details.get("reasoning_tokens") or usage.get("reasoning_tokens")),
        input_audio=input_audio,
        output_audio=as_count(output_details.get("audio_tokens")),
        output_image=as_count(output_details.get("image_tokens")),
        web_searches=web_searches,
        service_tier=service_tier or as_text(usage.get("service_tier")) or None,
        cost_usd=reported_cost(usage),
    )


def reported_cost(usage: Object) -> float | None:
    """Returns the dollars that the host says it charged."""
    if (ticks := usage.get("cost_in_usd_ticks")) is not None and type(ticks) is int and ticks >= 0:
        return ticks / _TICKS_PER_DOLLAR
    cost = usage.get("cost")
    dollars = as_number(cost.get("total_cost", cost.get("usd")) if isinstance(cost, dict) else cost)
    if dollars is not None and usage.get("is_byok"):
        # With the user's own key, `cost` is the gateway's fee and the model is billed elsewhere.
        upstream = as_number(as_object(usage.get("cost_details")).get("upstream_inference_cost"))
        return None if upstream is None else dollars + upstream
    return dollars
