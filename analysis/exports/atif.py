"""The Agent Trajectory Interchange Format. Threads other than the main one are its subagents."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from reheard.common.errors import TraceError
from reheard.common.jsonutil import Object, loads_or_none
from reheard.replay.turns import Turn, main_thread, turns_of
from reheard.traces.schema.call import Call
from reheard.traces.schema.messages import Message, Prompt
from reheard.traces.store.run import Run
from reheard.traces.translate.base import arguments_object, present


def document(run: Run, costs: Mapping[int, float | None]) -> Object:
    turns = turns_of(run.calls())
    threads = defaultdict(list)
    for turn in turns:
        threads[turn.call.thread].append(turn)
    main = threads.pop(main_thread(turns)[0].call.thread) if turns else []
    others = [_trajectory(run, thread, costs) for thread in threads.values()]
    return _trajectory(run, main, costs) | present(subagent_trajectories=others or None)


def _trajectory(run: Run, turns: Sequence[Turn[Call]], costs: Mapping[int, float | None]) -> Object:
    steps: list[Object] = []
    for turn in turns:
        call = turn.call
        if not steps:
            prompt = Prompt(messages=call.messages)
            with suppress(TraceError):  # the lines before it are damaged
                prompt = run.prompt(call)
            if prompt.system:
                steps.append({"source": "system", "message": prompt.system})
            steps += map(_said, prompt.messages)
        elif call.follows != "retry":
            _add_feedback(steps, call.latest_messages())
        steps.append(_agent_step(turn, costs.get(call.seq)))
    steps = steps or [{"source": "system", "message": "No reply was recorded."}]
    tools = [
        {
            "type": "function",
            "function": present(
                name=t.name, description=t.description, parameters=loads_or_none(t.parameters)
            ),
        }
        for t in (turns[0].tools if turns else ())
    ]
    agent = present(
        name=run.summary.tool or "unknown", version="unknown", tool_definitions=tools or None
    )
    metrics = [step["metrics"] for step in steps if "metrics" in step]
    totals = {
        f"total_{name}": sum(one[name] for one in metrics)
        for name in ("prompt_tokens", "completion_tokens", "cached_tokens", "cost_usd")
        if len(metrics) == len(turns) and all(name in one for one in metrics)
    }
    return {
        "schema_version": "ATIF-v1.7",
        "session_id": run.id,
        "trajectory_id": f"{run.id}-{turns[0].call.thread if turns else 1}",
        "agent": agent | present(model_name=turns[0].call.model if turns else None),
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        "final_metrics": totals | {"total_steps": len(steps)},
    }


def _said(message: Message) -> Object:
    if message.role == "assistant":
        return {"source": "agent", "message": message.text, "is_copied_context": True}
    return {"source": "system" if message.role == "system" else "user", "message": message.text}


def _add_feedback(steps: list[Object], messages: Sequence[Message]) -> None:
    acted = steps[-1]
    ids = {call["tool_call_id"] for call in acted.get("tool_calls", ())}
    for message in messages:
        for part in message.parts:
            if part.type == "tool_result":
                result = present(
                    content=part.text, source_call_id=part.id if part.id in ids else None
                )
                acted.setdefault("observation", {"results": []})["results"].append(result)
            elif part.type == "text":
                steps.append(_said(Message(message.role, (part,))))


def _agent_step(turn: Turn[Call], cost: float | None) -> Object:
    call, usage = turn.call, turn.call.usage
    calls = [
        {"tool_call_id": one.id or f"call_{call.seq}_{index}", "function_name": one.name}
        | {"arguments": arguments_object(one.arguments)}
        for index, one in enumerate(turn.reply.tool_calls)
    ]
    metrics = usage and present(
        prompt_tokens=usage.prompt,
        completion_tokens=usage.output,
        cached_tokens=usage.cache_read,
        cost_usd=cost,
        extra=present(
            cache_creation_input_tokens=usage.cache_write,
            cache_creation={"ephemeral_1h_input_tokens": usage.cache_write_1h},
            service_tier=usage.service_tier,
            speed=usage.speed,
        ),
    )
    return present(
        source="agent",
        timestamp=call.started and call.started.isoformat(),
        model_name=call.model,
        message=turn.reply.text,
        reasoning_content=turn.reply.reasoning or None,
        tool_calls=calls or None,
        metrics=metrics,
    )
