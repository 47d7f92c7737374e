"""The official SDKs as clients, each streamed and not."""

import anthropic
import openai
from google import genai
from provider import chat, chat_stream, response, sse, streamed
from support import serving

COUNTS = {"input_tokens": 1000, "output_tokens": 100}
PART = {"type": "output_text", "text": "Hello", "annotations": []}
ITEM = {"type": "message", "id": "m", "role": "assistant", "content": [PART]}
RESPONSE = {"id": "r", "model": "gpt-4o", "status": "completed", "output": [ITEM], "usage": COUNTS}
MESSAGE = {
    "type": "message",
    "id": "m",
    "role": "assistant",
    "model": "claude-haiku-4-5",
    "usage": COUNTS,
}
CANDIDATES = {
    "candidates": [
        {"content": {"role": "model", "parts": [{"text": "Hello"}]}, "finishReason": "STOP"}
    ],
    "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 100},
}
WHOLE = {
    "completions": chat("Hello"),
    "responses": RESPONSE,
    "messages": MESSAGE
    | {"content": [{"type": "text", "text": "Hello"}], "stop_reason": "end_turn"},
    "Content": CANDIDATES,
}
STREAMS = {
    "completions": chat_stream("Hel", "lo"),
    "responses": sse(
        {"type": "response.output_text.delta", "output_index": 0, "delta": "Hello"},
        {"type": "response.completed", "response": RESPONSE},
    ),
    "messages": sse(
        {"type": "message_start", "message": MESSAGE | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {
            "type": "content_block_delta",
            "index": 0,
            "delta": {"type": "text_delta", "text": "Hello"},
        },
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": COUNTS},
        {"type": "message_stop"},
    ),
    "Content": sse(CANDIDATES),
}


def answer(request):
    endpoint = next(name for name in WHOLE if request.target.partition("?")[0].endswith(name))
    is_stream = request.json.get("stream") or "stream" in request.target
    return streamed(STREAMS[endpoint]) if is_stream else response(WHOLE[endpoint])


def test_the_official_sdks_work_through_the_proxy(provider):
    provider.answer = answer
    hi = [{"role": "user", "content": "Hi"}]
    with serving("--upstream", provider.url) as proxy:
        gpt = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="none")
        azure = openai.AzureOpenAI(azure_endpoint=proxy.url, api_key="none", api_version="1")
        claude = anthropic.Anthropic(base_url=proxy.url, api_key="none")
        gemini = genai.Client(api_key="none", http_options={"base_url": proxy.url})
        pieces = gpt.chat.completions.create(model="gpt-4o", messages=hi, stream=True)
        texts = ["".join(piece.choices[0].delta.content or "" for piece in pieces if piece.choices)]
        texts += [
            c.chat.completions.create(model="gpt-4o", messages=hi).choices[0].message.content
            for c in (gpt, azure)
        ]
        texts.append(gpt.responses.create(model="gpt-4o", input="Hi").output_text)
        texts.append(
            list(gpt.responses.create(model="gpt-4o", input="Hi", stream=True))[
                -1
            ].response.output_text
        )
        texts.append(
            claude.messages.create(model="claude-haiku-4-5", max_tokens=9, messages=hi)
            .content[0]
            .text
        )
        with claude.messages.stream(model="claude-haiku-4-5", max_tokens=9, messages=hi) as stream:
            texts.append(stream.get_final_text())
        texts.append(gemini.models.generate_content(model="gemini-2.5-flash", contents="Hi").text)
        texts += [
            p.text
            for p in gemini.models.generate_content_stream(model="gemini-2.5-flash", contents="Hi")
        ]
    assert texts == ["Hello"] * 9
    assert [call.wire for call in proxy.calls] == ["chat"] * 3 + ["responses"] * 2 + [
        "anthropic"
    ] * 2 + ["gemini"] * 2
    assert {(c.reply.text, c.usage.input, c.usage.output, c.error) for c in proxy.calls} == {
        ("Hello", 1000, 100, None)
    }
