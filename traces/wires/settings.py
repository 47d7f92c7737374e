"""What a request asks for besides its prompt, such as a temperature or a token cap."""

from reheard.common.jsonutil import Object

_PROMPT_FIELDS = (
    "messages input contents prompt system instructions systemInstruction system_instruction "
    "tools functions toolConfig model stream type"
)
# These name a client or a conversation, and do not change what the model writes.
_BOOKKEEPING_FIELDS = (
    "metadata client_metadata user safety_identifier prompt_cache_key previous_response_id "
    "conversation session_id stream_options diagnostics labels requestMetadata"
)


def settings_in(request: Object) -> Object:
    """Returns a request's other fields, in any wire. Unknown ones count: servers add theirs."""
    left_out = {*_PROMPT_FIELDS.split(), *_BOOKKEEPING_FIELDS.split()}
    return {name: it for name, it in request.items() if name not in left_out and it is not None}
