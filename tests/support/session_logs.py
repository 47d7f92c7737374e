"""Small logs in the shapes that Claude Code and Codex write. Each call takes 1,000 tokens in."""

import json
from pathlib import Path


def write_log(path, *groups):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for group in groups for line in group))
    return path


def claude_turn(session, n, id=None, stamp=None, **more):
    stamp = stamp or f"2026-03-02T10:{n:02}:00.000Z"
    about = {"sessionId": session, "cwd": "/srv/shop", "timestamp": stamp, **more}
    reply = {"id": id or f"msg_{n:024}", "role": "assistant", "model": "claude-sonnet-4-5"}
    reply |= {"content": [{"type": "text", "text": f"Answer {n}."}]}
    reply |= {"usage": {"input_tokens": 1000, "output_tokens": 10}}
    asked = {"role": "user", "content": f"Question {n}?"}
    return [
        about | {"type": "user", "uuid": f"u{n}", "message": asked},
        about | {"type": "assistant", "uuid": f"a{n}", "message": reply},
    ]


def codex_line(kind, stamp="2026-03-02T10:00:00.000Z", **payload):
    return {"timestamp": stamp, "type": kind, "payload": payload}


def codex_head(id, **more):
    meta = codex_line("session_meta", id=id, cwd="/srv/shop", model_provider="openai", **more)
    return [meta, codex_line("turn_context", model="gpt-5")]


def codex_count(n, stamp="2026-03-02T10:00:00.000Z"):
    total, last = ({"input_tokens": 1000 * k, "output_tokens": 10 * k} for k in (n, 1))
    info = {"total_token_usage": total, "last_token_usage": last}
    return [codex_line("event_msg", stamp, type="token_count", info=info)]


def codex_turn(n, stamp=None, answer=None):
    stamp = stamp or f"2026-03-02T10:{n:02}:00.000Z"
    said = ("user", f"Question {n}?"), ("assistant", answer or f"Answer {n}.")
    items = [codex_line("response_item", stamp, type="message", role=r, content=t) for r, t in said]
    return items + codex_count(n, stamp)
